# One entry for each standard classifier that `formulations` may name, written as it would be in a sweep file.
# `space` is what a search tries. Without a search, those arguments have scikit-learn's defaults.

logistic:
  about: scikit-learn's LogisticRegression
  _target_: sklearn.linear_model.LogisticRegression
  max_iter: 1000
  space:
    C: {low: 0.01, high: 10000.0, log: true}

knn:
  about: scikit-learn's KNeighborsClassifier
  _target_: marginbench.tasks._families.classifier.neighbours.NearestNeighbours
  space:
    n_neighbors: {low: 1, high: 50, log: true}
    weights: [uniform, distance]
    metric: [euclidean, manhattan]

forest:
  about: scikit-learn's RandomForestClassifier
  _target_: sklearn.ensemble.RandomForestClassifier
  space:
    max_features: {low: 0.05, high: 1.0, log: true}
    min_samples_leaf: {low: 1, high: 10, log: true}
    criterion: [gini, entropy]

boosting:
  about: scikit-learn's HistGradientBoostingClassifier
  _target_: sklearn.ensemble.HistGradientBoostingClassifier
  space:
    learning_rate: {low: 0.02, high: 0.5, log: true}
    max_leaf_nodes: {low: 3, high: 64, log: true}
    min_samples_leaf: {low: 1, high: 40, log: true}
    l2_regularization: {low: 0.001, high: 10.0, log: true}
    max_features: {low: 0.1, high: 1.0}
