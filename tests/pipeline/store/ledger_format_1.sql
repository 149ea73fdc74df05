-- A ledger as release 0.1.0 writes it. Never edit it: every later release must open it whole.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE cells (configuration TEXT NOT NULL, repeat INTEGER NOT NULL, fold INTEGER NOT NULL, key TEXT,
        selected TEXT, note TEXT, PRIMARY KEY (configuration, repeat, fold)) WITHOUT ROWID;
INSERT INTO "cells" VALUES('54c2d43afb90f7a2904d',0,0,'92059926d5a160dcda85','{"c":1.0}',NULL);
INSERT INTO "cells" VALUES('54c2d43afb90f7a2904d',0,1,'a71e30332228802bc21f','{"c":1.0}',NULL);
INSERT INTO "cells" VALUES('8c00bbdafc06cb4b65cc',0,0,'d1c663b627ede8b673b4',NULL,NULL);
INSERT INTO "cells" VALUES('8c00bbdafc06cb4b65cc',0,1,'52af4b9b1c10b4a6f8b1',NULL,NULL);
CREATE TABLE configurations (id TEXT PRIMARY KEY, run INTEGER NOT NULL, labels TEXT NOT NULL,
        content TEXT NOT NULL, entries TEXT NOT NULL, kernel_names TEXT NOT NULL);
INSERT INTO "configurations" VALUES('8c00bbdafc06cb4b65cc',1,'{"dataset":"iris","formulation":"robust_ipm","family":"robust","kernel":"rbf","split":"2 folds","noise":0.0,"seed":0,"feature_scaling":"fold","noise_on":"both","r_a":0.99,"nu":0.05,"tol":0.0001,"components_from":"noisy","ties":"lowest","radius":0.0}','71c8a80e9f3b3356a7ac','{"dataset iris":"1668da639b9fb3b0b2f37401618c36d7","formulation robust_ipm":"b81a7800463d93313d50","kernel rbf on iris":"55ff04276c4eae7c6277"}','["rbf"]');
INSERT INTO "configurations" VALUES('54c2d43afb90f7a2904d',1,'{"dataset":"iris","formulation":"mkl_newton","family":"mkl","kernel":"rbf_bank","split":"2 folds","noise":0.0,"seed":0,"feature_scaling":"fold","noise_on":"both","r_a":1.0,"tol":0.001,"norm":1.0,"select":"c=1|10"}','a3d4dd634fca6de9363a','{"dataset iris":"1668da639b9fb3b0b2f37401618c36d7","formulation mkl_newton":"e8398eafbaecfb63f9f8","kernel rbf_bank on iris":"529df8c326d54a2c9451"}','["rbf_x0.0625","rbf_x0.125","rbf_x0.25","rbf_x0.5","rbf_x1","rbf_x2","rbf_x4"]');
CREATE TABLE datasets (name TEXT PRIMARY KEY, description TEXT NOT NULL);
INSERT INTO "datasets" VALUES('iris','{"digest":"1668da639b9fb3b0b2f37401618c36d7","rows":150,"features":4,"feature_names":["sepal length (cm)","sepal width (cm)","petal length (cm)","petal width (cm)"],"class_names":["setosa","versicolor","virginica"],"class_counts":[50,50,50],"source":"R. A. Fisher, as shipped with scikit-learn","notes":[]}');
CREATE TABLE results (id INTEGER PRIMARY KEY, key TEXT NOT NULL, record TEXT NOT NULL);
INSERT INTO "results" VALUES(1,'d42c46a5734120343d15','{"threads":1,"n_train":37,"n_test":38,"n_classes":3,"n_kernels":7,"components":252,"r_t":1.0,"prepare_seconds":1.4423513799999998,"peak_mb":355.086336,"status":"solved","objective":4.6445763443210994,"gap":0.0004268491942939097,"build_seconds":0.0,"solve_seconds":0.0038923090000011484,"certify_seconds":0.0002987129999993954,"trace":[[0.0008692709999991166,0.36220693353589195],[0.0020100650000003384,0.08173478165711512],[0.0029510520000002316,0.002382033402542727],[0.0038251690000006278,0.00042684919429369916]],"iterations":4,"attempts":1,"variables":111,"kernel_weights":[0.6132160073200205,0.0,0.0,0.2610866457432504,0.08620743908228894,0.0,0.039489907854440065],"rise_mb":0.21299199999998564,"accuracy":0.9473684210526315,"confusion":[[0,0,13],[1,1,11],[1,2,1],[2,1,1],[2,2,12]],"certified_accuracy":0.9473684210526315,"wall_seconds":1.8368209299997034,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:00+00:00","problem":"f07cc30c226b0b8e6a10"}');
INSERT INTO "results" VALUES(2,'f3694e7a5a0e60e50b16','{"threads":1,"n_train":38,"n_test":37,"n_classes":3,"n_kernels":7,"components":259,"r_t":1.0,"prepare_seconds":0.0034603479999990583,"peak_mb":355.160064,"status":"solved","objective":5.214031991291906,"gap":0.0005488668936339594,"build_seconds":0.0,"solve_seconds":0.006803050999998561,"certify_seconds":0.0005120700000009748,"trace":[[0.0011532929999997776,0.4633935867307035],[0.0034416109999995115,0.013807991238196982],[0.0050035389999987245,0.005689859668306818],[0.006696963999999639,0.0005488668936347585]],"iterations":4,"attempts":1,"variables":114,"kernel_weights":[0.7968843728247498,0.0,0.0,0.0,0.1627131621845283,0.0,0.040402464990722024],"rise_mb":0.08191999999996824,"accuracy":0.9459459459459459,"confusion":[[0,0,12],[1,1,12],[1,2,1],[2,1,1],[2,2,11]],"certified_accuracy":0.9459459459459459,"wall_seconds":0.014499326999612094,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:00+00:00","problem":"b2c675c41350a524d7ca"}');
INSERT INTO "results" VALUES(3,'32377f767885ea25f0b0','{"threads":1,"n_train":38,"n_test":37,"n_classes":3,"n_kernels":7,"components":259,"r_t":1.0,"prepare_seconds":0.00021688200000014035,"peak_mb":355.201024,"status":"solved","objective":5.245210350088594,"gap":0.00022529996047422973,"build_seconds":0.0,"solve_seconds":0.007360836999998455,"certify_seconds":0.0005033470000004314,"trace":[[0.0013225139999999413,1.0],[0.0028478480000000417,0.6499262777671955],[0.0042813360000000245,0.19095128978859333],[0.005531401999999019,0.023889301565549914],[0.0072584060000000505,0.0002252999604742678]],"iterations":5,"attempts":1,"variables":114,"kernel_weights":[0.8295232108843325,0.0,0.0,0.0,0.06036574070885582,0.11011104840681168,0.0],"rise_mb":0.03686400000003687,"accuracy":0.9459459459459459,"confusion":[[0,0,12],[1,1,12],[1,2,1],[2,1,1],[2,2,11]],"certified_accuracy":0.9459459459459459,"wall_seconds":0.011285264999969513,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:00+00:00","problem":"3aab1f413ec42bc7cdc1"}');
INSERT INTO "results" VALUES(4,'1d6c593469fee77c7015','{"threads":1,"n_train":37,"n_test":38,"n_classes":3,"n_kernels":7,"components":252,"r_t":1.0,"prepare_seconds":0.003354461000000697,"peak_mb":355.2256,"status":"solved","objective":5.25670053498814,"gap":0.00026620264890278377,"build_seconds":0.0,"solve_seconds":0.006654469000000773,"certify_seconds":0.0005102159999985645,"trace":[[0.0013227740000001376,1.0],[0.002655280999999121,1.0],[0.0041030410000004736,0.31844976660425417],[0.005203755000000143,0.03436997800722086],[0.006566928999999888,0.00026620264890231393]],"iterations":5,"attempts":1,"variables":111,"kernel_weights":[0.8538853398509202,0.0,0.0,0.0,0.0,0.1461146601490798,0.0],"rise_mb":0.02047999999996364,"accuracy":0.868421052631579,"confusion":[[0,0,13],[1,1,10],[1,2,2],[2,1,3],[2,2,10]],"certified_accuracy":0.868421052631579,"wall_seconds":0.01318298199930723,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:00+00:00","problem":"1507a0252a89aa7212db"}');
INSERT INTO "results" VALUES(5,'2de1224b98f554b48a23','{"threads":1,"n_train":37,"n_test":38,"n_classes":3,"n_kernels":7,"components":252,"r_t":1.0,"prepare_seconds":0.00269401899999977,"peak_mb":355.237888,"status":"solved","objective":3.464939297896821,"gap":0.000256617053015841,"build_seconds":0.0,"solve_seconds":0.004573589999999683,"certify_seconds":0.0004415150000003365,"trace":[[0.0009482080000005055,0.6710543911274682],[0.002307145000001398,0.15358118233447404],[0.0034036530000012277,0.00992202396196562],[0.0044840470000000465,0.00025661705301560644]],"iterations":4,"attempts":1,"variables":111,"kernel_weights":[0.5363839245338984,0.0,0.0,0.4633317688016514,0.0,0.0,0.00028430666445024635],"rise_mb":0.0,"accuracy":1.0,"confusion":[[0,0,13],[1,1,12],[2,2,13]],"certified_accuracy":1.0,"wall_seconds":0.00932492399988405,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:00+00:00","problem":"f4133a3cd1e4d912c25e"}');
INSERT INTO "results" VALUES(6,'2bb6384a11318cf2b09f','{"threads":1,"n_train":37,"n_test":38,"n_classes":3,"n_kernels":7,"components":252,"r_t":1.0,"prepare_seconds":0.0002915530000002775,"peak_mb":355.26656,"status":"solved","objective":3.4663275611085993,"gap":0.00010386181581361308,"build_seconds":0.0,"solve_seconds":0.007420751999999808,"certify_seconds":0.0004904379999999264,"trace":[[0.0015072179999986446,0.8456310631966649],[0.0036551859999995884,0.2501829057640066],[0.005010473999998766,0.04117444606369647],[0.006212950000000106,0.0011335814567798863],[0.007344659999999337,0.00010386181581356624]],"iterations":5,"attempts":1,"variables":111,"kernel_weights":[0.5485950015796851,0.0,0.0,0.44768801191182206,0.0,0.0,0.0037169865084929025],"rise_mb":0.008192000000008193,"accuracy":1.0,"confusion":[[0,0,13],[1,1,12],[2,2,13]],"certified_accuracy":1.0,"wall_seconds":0.01278295399970375,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:00+00:00","problem":"5e869c1ed275c39cae3b"}');
INSERT INTO "results" VALUES(7,'4a92202482b94ee11da0','{"threads":1,"n_train":38,"n_test":37,"n_classes":3,"n_kernels":7,"components":252,"r_t":1.0,"prepare_seconds":0.00360081000000001,"peak_mb":355.303424,"status":"solved","objective":3.776574479696544,"gap":0.00029999861571453925,"build_seconds":0.0,"solve_seconds":0.006138980999999433,"certify_seconds":0.00042719400000024166,"trace":[[0.0010995929999992882,0.5253675246129558],[0.0028180490000000447,0.027350240314077956],[0.003913897000000333,0.014697868624280908],[0.005041249999999664,0.0012179526907803995],[0.0060506199999998955,0.0002999986157152801]],"iterations":5,"attempts":1,"variables":114,"kernel_weights":[0.6593727205490988,0.0,0.0,0.24429216229902725,0.0,0.0,0.09633511715187401],"rise_mb":0.0,"accuracy":0.972972972972973,"confusion":[[0,0,12],[1,1,13],[2,1,1],[2,2,11]],"certified_accuracy":0.972972972972973,"wall_seconds":0.013529486999686924,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:00+00:00","problem":"1515d2ce9a222ad8c03c"}');
INSERT INTO "results" VALUES(8,'ae6afc3cb78ecb76a7f7','{"threads":1,"n_train":38,"n_test":37,"n_classes":3,"n_kernels":7,"components":252,"r_t":1.0,"prepare_seconds":0.00030578400000003114,"peak_mb":355.30752,"status":"solved","objective":3.777216105346705,"gap":0.00040442388893890616,"build_seconds":0.0,"solve_seconds":0.005727632999999344,"certify_seconds":0.0005821050000012207,"trace":[[0.001076838999999552,0.8951854813978398],[0.00250135299999954,0.2523152823155317],[0.004423127000000804,0.029451181373630675],[0.0056205140000002984,0.0004044238889390206]],"iterations":4,"attempts":1,"variables":114,"kernel_weights":[0.6639199483180527,0.0,0.0,0.23967253908129704,0.0,0.0,0.09640751260065024],"rise_mb":0.004096000000004096,"accuracy":0.972972972972973,"confusion":[[0,0,12],[1,1,13],[2,1,1],[2,2,11]],"certified_accuracy":0.972972972972973,"wall_seconds":0.011850959999719635,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:00+00:00","problem":"975e2ad4068aafa0e644"}');
INSERT INTO "results" VALUES(9,'d1c663b627ede8b673b4','{"threads":1,"n_train":75,"n_test":75,"n_classes":3,"n_kernels":1,"components":11,"r_t":0.991474899047,"prepare_seconds":0.0024198630000000776,"peak_mb":385.65888,"status":"solved","objective":8.594006802519731,"gap":1.6078041500704092e-05,"build_seconds":0.0,"solve_seconds":0.009722633999999175,"certify_seconds":0.0007913250000015637,"trace":[[0.0008140690000004724,4.287659449817308],[0.0014899719999981187,2.5627876726773993],[0.00209881600000017,0.6130440949749182],[0.0032977659999993136,0.9210576642449824],[0.004121709999999723,2.3863168822112995],[0.0049994929999996884,2.0086385902358845],[0.005850236000000564,2.661256533243458],[0.0065655979999981184,0.7215058880969335],[0.0071377370000007545,0.16802494901629217],[0.0076930920000002345,0.003827464489590926],[0.008251099999998956,0.0007501881123770371],[0.00881941399999775,1.6091461624734293e-05]],"iterations":11,"attempts":1,"variables":186,"nonzeros":900,"rise_mb":0.02047999999996364,"accuracy":0.96,"confusion":[[0,0,25],[1,1,25],[2,1,3],[2,2,22]],"certified_accuracy":0.96,"fused_pairs":0,"tied":0,"never_predicted":0,"attacked_accuracy":0.96,"wall_seconds":0.022100211999713792,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:05+00:00","problem":"c0ed4dd963a764741b72"}');
INSERT INTO "results" VALUES(10,'92059926d5a160dcda85','{"threads":1,"n_train":75,"n_test":75,"n_classes":3,"n_kernels":7,"components":518,"r_t":1.0,"prepare_seconds":0.004415375000000665,"peak_mb":386.011136,"status":"solved","objective":8.888938011587246,"gap":0.0007854187630352739,"build_seconds":0.0,"solve_seconds":0.0071763129999986575,"certify_seconds":0.0006393990000006511,"trace":[[0.0014748189999984618,0.2893297045100228],[0.003175113000001062,0.03855494189902775],[0.004571015999999872,0.02139217648690228],[0.006009610999999637,0.018719713819307038],[0.007066370000000433,0.0007854187630338405]],"iterations":5,"attempts":1,"variables":225,"kernel_weights":[0.6893253603114108,0.0,0.0,0.2238530543866833,0.0,0.0,0.08682158530190585],"rise_mb":0.024576000000024578,"accuracy":0.92,"confusion":[[0,0,25],[1,1,25],[2,1,6],[2,2,19]],"certified_accuracy":0.92,"wall_seconds":0.018857187000321574,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:05+00:00","problem":"04f50d51c60550e305ae"}');
INSERT INTO "results" VALUES(11,'52af4b9b1c10b4a6f8b1','{"threads":1,"n_train":75,"n_test":75,"n_classes":3,"n_kernels":1,"components":11,"r_t":0.990327269928,"prepare_seconds":0.0025232160000001613,"peak_mb":385.69984,"status":"solved","objective":4.6231601538545055,"gap":5.28964259735582e-06,"build_seconds":0.0,"solve_seconds":0.006628311000000053,"certify_seconds":0.0006420130000002189,"trace":[[0.0008111740000025236,4.248344407274045],[0.0017923110000026554,3.8021624960390925],[0.0024529220000033547,0.9019673362798668],[0.0030169600000000685,0.6055267073236188],[0.003747514000000507,1.4242836290783227],[0.004474323000000169,0.06451264736982765],[0.004936700000001792,0.0038708873740257443],[0.005333429000000223,0.0001098396786792799],[0.0057780790000023785,5.289713381095851e-06]],"iterations":8,"attempts":1,"variables":186,"nonzeros":900,"rise_mb":0.0,"accuracy":0.92,"confusion":[[0,0,25],[1,1,20],[1,2,5],[2,1,1],[2,2,24]],"certified_accuracy":0.92,"fused_pairs":0,"tied":0,"never_predicted":0,"attacked_accuracy":0.92,"wall_seconds":0.016051140999479685,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:05+00:00","problem":"4bc45b78ae7a2a5d9feb"}');
INSERT INTO "results" VALUES(12,'a71e30332228802bc21f','{"threads":1,"n_train":75,"n_test":75,"n_classes":3,"n_kernels":7,"components":511,"r_t":1.0,"prepare_seconds":0.00478630599999974,"peak_mb":386.019328,"status":"solved","objective":4.756395720413384,"gap":0.00024216621470158175,"build_seconds":0.0,"solve_seconds":0.007135413000000312,"certify_seconds":0.00045489499999717964,"trace":[[0.0013379059999998333,0.7030305614640059],[0.0029374500000010073,0.20283987429332173],[0.004307745000001972,0.037236078811826445],[0.005833771000002486,0.006774234165220494],[0.007042395000002699,0.0002421662147028547]],"iterations":5,"attempts":1,"variables":225,"kernel_weights":[0.683447196903142,0.0,0.0,0.23134089156460844,0.0,0.0,0.08521191153224948],"rise_mb":0.004095999999947253,"accuracy":0.92,"confusion":[[0,0,25],[1,1,20],[1,2,5],[2,1,1],[2,2,24]],"certified_accuracy":0.92,"wall_seconds":0.0250771219998569,"host":"node1","cpu":"AMD EPYC","version":"0.1.0","limit_seconds":600.0,"limit_mb":22746.18286,"finished":"2026-12-25T14:58:05+00:00","problem":"ebad61492a93b87ce3cc"}');
CREATE TABLE runs (id INTEGER PRIMARY KEY, config TEXT NOT NULL, yaml TEXT NOT NULL, environment TEXT NOT NULL);
INSERT INTO "runs" VALUES(1,'{"output":"/study/f1","datasets":"iris","formulations":["robust_ipm","mkl_newton"],"kernels":null,"noise":0,"radius":"noise","r_a":null,"n_components":null,"kappa":"scale","nu":0.05,"c":[1,10],"norm":1,"loss":"hinge","solver":"clarabel","tol":null,"seed":0,"feature_scaling":"fold","noise_on":"both","components_from":"noisy","ties":"lowest","folds":2,"holdout":null,"repeats":1,"select":"c","inner_folds":2,"refit":false,"sizes":{"examples":[],"classes":[],"kernels":[],"base":{"examples":100,"classes":3,"kernels":3}},"rough":false,"per_dataset":{},"per_formulation":{},"also":null,"study":null,"study_output":null,"limits":{"seconds":600,"memory":null},"tracking":{"enabled":false,"uri":null,"experiment":"marginbench"},"relative_to":{"datasets":"/study","kernels":"/study","formulations":"/study"},"cluster":{"workers":1,"address":null,"backend":null,"options":{},"min_workers":0,"dashboard":"127.0.0.1:0","connect_seconds":10,"time_alone":true},"store":null}','output: /study/f1
datasets: iris
formulations:
- robust_ipm
- mkl_newton
kernels: null
noise: 0
radius: noise
r_a: null
n_components: null
kappa: scale
nu: 0.05
c:
- 1
- 10
norm: 1
loss: hinge
solver: clarabel
tol: null
seed: 0
feature_scaling: fold
noise_on: both
components_from: noisy
ties: lowest
folds: 2
holdout: null
repeats: 1
select: c
inner_folds: 2
refit: false
sizes:
  examples: []
  classes: []
  kernels: []
  base:
    examples: 100
    classes: 3
    kernels: 3
rough: false
per_dataset: {}
per_formulation: {}
also: null
study: null
study_output: null
limits:
  seconds: 600
  memory: null
tracking:
  enabled: false
  uri: null
  experiment: marginbench
relative_to:
  datasets: /study
  kernels: /study
  formulations: /study
cluster:
  workers: 1
  address: null
  backend: null
  options: {}
  min_workers: 0
  dashboard: 127.0.0.1:0
  connect_seconds: 10
  time_alone: true
store: null
','{"versions":{"marginbench":"0.1.0","numpy":"2.4.6","scipy":"1.17.1","scikit-learn":"1.9.1","numba":"0.68.1","cvxpy":"1.9.4","scs":"3.4.0","clarabel":"0.11.1","dask":"2026.11.0","distributed":"2026.11.0","mlflow":"3.18.2","hydra-core":"1.3.8","pandas":"3.1.2"},"python":"3.11.7","platform":"Linux x86_64","cpu":"AMD EPYC","cores":2,"memory_gb":25.3}');
CREATE TABLE sweep (id TEXT NOT NULL);
INSERT INTO "sweep" VALUES('0eb4a21a5865464ba74bd2e4a1e50239');
CREATE INDEX results_by_key ON results (key);
COMMIT;
