"""The robust multiclass SVM of Zhong and Fukushima."""
