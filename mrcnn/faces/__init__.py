"""Naming each face of a part, and grouping the faces into machining features."""
