_target_: doors.Doors
