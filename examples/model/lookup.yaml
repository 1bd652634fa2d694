_target_: lookup.Lookup
explore: 0.0
