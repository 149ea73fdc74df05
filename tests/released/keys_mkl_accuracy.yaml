# The experiment mkl_accuracy as it was released, with fewer splits and a sample of satimage.
datasets:
  - iris
  - wine
  - glass
  - vehicle
  - {name: vowel, groups: false} # the published splits are random, so speakers mix
  - segment
  - {name: satimage, rows: 1500}
formulations: [mkl_newton, svc]
# The published exp(-|x - x'|^2 / (2 tau)), with tau from 2^-10 to 2^10.
kernels:
  - {name: gaussians, type: rbf, kappa: {from: 0.001953125, to: 2048, count: 21}}
holdout: 0.2
copies: apart
c: [0.25, 2, 16, 256, 4096]
select: [c]
repeats: 20
per_dataset:
  vehicle: {repeats: 4}
  vowel: {repeats: 4}
  segment: {repeats: 2}
  satimage: {repeats: 2}
study: mkl_accuracy
