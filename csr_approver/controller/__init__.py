"""Joins the judgement to live clusters."""
