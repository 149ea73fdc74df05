datasets: [plants.csv]
holdout: 0.3
formulations:
  - {_target_: __main__.Plain}
  - {_target_: __main__.Derived}
  - {_target_: __main__.Recursive}
  - {_target_: __main__.WithEnum}
  - {_target_: __main__.WithModule}
