"""Moved."""

from marginbench.tasks._common.garbage import collecting_seldom as collecting_seldom
