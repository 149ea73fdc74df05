# Planned and never run: every shipped dataset, and the keys that change a dataset's content.
datasets:
  - iris
  - wine
  - digits
  - glass
  - ecoli
  - yeast
  - dermatology
  - vehicle
  - vowel
  - segment
  - satimage
  - pendigits
  - letter
  - {name: vowel_mixed, shipped: vowel, groups: false}
  - {name: wine_sample, shipped: wine, rows: 60}
  - plants.csv
  - {name: dropped, path: plants.csv, drop: [width]}
formulations: [svc]
folds: 2
