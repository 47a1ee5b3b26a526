"""Readers that turn files into tables of uninterpreted cells."""
