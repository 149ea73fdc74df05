# One entry for each shipped dataset. It is `synthetic`, or its file is NAME.csv.gz in tasks/_data/bundle.

iris:
  about: 150 flowers, 4 features, 3 species
  credit: R. A. Fisher, as shipped with scikit-learn

wine:
  about: 178 wines, 13 features, 3 cultivars
  credit: M. Forina and others, as shipped with scikit-learn

digits:
  about: 1,797 images of handwritten digits, 64 features, 10 classes
  credit: E. Alpaydin and C. Kaynak, as shipped with scikit-learn

glass:
  about: 214 fragments of glass, 9 features, 6 classes
  credit: B. German, Home Office Forensic Science Service (CC BY 4.0)

ecoli:
  about: 336 E. coli proteins, 7 features, 8 sites, two of them with 2 rows
  credit: Kenta Nakai, Osaka University

yeast:
  about: 1,484 yeast proteins, 8 features, 10 sites
  credit: Kenta Nakai, Osaka University

dermatology:
  about: 358 patients, 34 features, 6 diseases
  credit: Nilsel Ilter, Gazi University, and H. Altay Guvenir, Bilkent University

vehicle:
  about: 846 silhouettes, 18 features, 4 vehicles
  credit: J. P. Siebert, Turing Institute, Glasgow

vowel:
  about: 990 utterances, 10 features, 11 vowels; each of the 15 speakers stays in one fold
  groups: speaker
  credit: David Deterding, Mahesan Niranjan and Tony Robinson

segment:
  about: 2,310 image regions, 19 features, 7 classes
  credit: Vision Group, University of Massachusetts

satimage:
  about: 6,435 patches of a satellite image, 36 features, 6 classes
  credit: Karen Hall, Centre for Remote Sensing, University of New South Wales

pendigits:
  about: 10,992 pen strokes, 16 features, 10 digits
  credit: E. Alpaydin and F. Alimoglu, Bogazici University

letter:
  about: 20,000 printed capitals, 16 features, 26 letters
  credit: David J. Slate, Odesta Corporation

synthetic:
  about: overlapping Gaussian clusters, drawn anew for each repeat; 300 examples, 6 features and 3 classes unless set
  synthetic: {examples: 300, classes: 3, features: 6}
