"""Readers that say what a request does. Each gives the `Operation`s of a `Message`, or raises `Unreadable`.

A reader and the origin must never understand a request differently. So where servers are known to
disagree about some input, the reader refuses it and does not pick a side.
"""
