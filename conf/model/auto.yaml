name: auto
grey: knn
colour: mahalanobis
photo: patch_knn
table: knn
