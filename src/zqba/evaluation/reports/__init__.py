"""Showing and storing what was done: tables, pages, pictures and output folders."""
