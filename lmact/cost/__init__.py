"""What runs will cost, worked out before they are played.

A `Plan` is a run's dry run with every episode at the step limit. A `Forecast` corrects that by a
`Pilot`, which is a stored run. An `EpisodeCost` tells a budget what to hold for the next episode.
"""
