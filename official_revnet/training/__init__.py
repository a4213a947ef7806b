"""Trains, resumes and checks an experiment."""
