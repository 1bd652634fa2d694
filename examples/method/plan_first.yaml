_target_: plan_first.PlanFirst
history: 4
