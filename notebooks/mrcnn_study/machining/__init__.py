"""Generated parts whose every triangle knows the tool that made it."""
