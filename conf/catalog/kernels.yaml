# One entry for each named kernel or set of kernels, written as it would be in a sweep file.

rbf:
  about: exp(-|x - x'|^2 / kappa), with kappa the mean squared distance between training rows
  type: rbf

linear:
  about: the inner product x . x'
  type: linear

poly:
  about: (x . x' + 1)^3
  type: poly

rbf_bank:
  about: 7 RBF kernels at 1/16 to 4 times rbf's kappa, each normalised by variance
  type: rbf
  widths: 7
  normalize: variance

protein_bank:
  about: 21 k-mer and gapped-motif kernels, on the whole sequence and its two ends, each normalised by variance
  type: spectrum
  pattern: [x, xx, xxx, x.x, x..x, x...x, xx..x]
  region: [whole, first60, last15]
  normalize: variance

views:
  about: one RBF kernel for each of the dataset's views, normalised by variance
  type: rbf
  view: "*"
  normalize: variance
