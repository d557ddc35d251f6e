"""Breaks each part of a running gateway under load, and checks that nothing is lost or done twice."""
