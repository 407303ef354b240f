"""Stopping a network's training part-way, with every lesson saved."""

import hpcal
from hpcal.methods.neural import fitting
from hpcal.runtime import loop


def stop_at_lesson(monkeypatch, number):
    """Returns a list that gains, at each lesson, the steps that had been made before it."""
    lessons = []

    def train(training, *rest, original=fitting.train):
        lessons.append(training.steps)
        if len(lessons) == number:
            raise hpcal.Stopped
        return original(training, *rest)

    monkeypatch.setattr(fitting, "train", train)
    monkeypatch.setattr(loop, "SAVE_EVERY", 0)
    monkeypatch.setattr(loop, "THINKING_PER_SAVING", 0)
    return lessons
