"""What the two papers report, to show beside our figures."""

from anodetect.config.keys import GOLDSTEIN

CIFAR_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
DIGITS = [str(digit) for digit in range(10)]

# Vilhes (2024), sections 3.4.1 and 3.5.1, in thousandths.
_ONE_VS_ALL = {
    "vae": [995, 999, 927, 951, 961, 967, 989, 969, 897, 970],
    "cvae": [995, 1000, 930, 943, 946, 954, 994, 962, 891, 974],
    "deep_svdd": [989, 995, 913, 866, 931, 879, 975, 949, 917, 958],
    "drocc": [944, 927, 772, 558, 823, 568, 849, 911, 881, 814],
    "f_anogan": [967, 999, 834, 880, 865, 856, 933, 897, 861, 920],
}
_ALL_VS_ONE = {
    "vae": [955, 386, 962, 916, 911, 945, 946, 664, 938, 729],
    "cvae": [977, 209, 967, 968, 940, 969, 945, 791, 966, 742],
    "deep_svdd": [678, 909, 702, 579, 672, 565, 570, 663, 419, 460],
    "drocc": [824, 908, 669, 740, 425, 567, 662, 531, 431, 333],
    "f_anogan": [823, 359, 966, 870, 858, 899, 914, 676, 907, 597],
}
# Sections 3.4.2 and 3.5.2: the rejection rate of each digit at alpha=0.05, by setting and chosen digit.
_REJECTED = {
    ("one_vs_all", "0"): {
        "vae": [47, 993, 994, 994, 997, 985, 932, 990, 987, 993],
        "cvae": [46, 972, 1000, 1000, 998, 996, 968, 975, 992, 985],
        "deep_svdd": [46, 998, 980, 970, 996, 954, 860, 1000, 824, 987],
        "drocc": [45, 988, 776, 463, 662, 620, 601, 948, 256, 593],
        "f_anogan": [36, 1000, 913, 846, 988, 827, 699, 988, 857, 912],
    },
    ("one_vs_all", "7"): {
        "vae": [999, 184, 993, 992, 876, 998, 1000, 57, 991, 551],
        "cvae": [1000, 180, 991, 997, 966, 999, 1000, 56, 998, 754],
        "deep_svdd": [869, 845, 938, 871, 794, 933, 995, 57, 618, 167],
        "drocc": [947, 866, 954, 787, 520, 777, 992, 62, 490, 95],
        "f_anogan": [984, 887, 941, 954, 665, 964, 999, 62, 863, 393],
    },
    ("all_vs_one", "0"): {
        "vae": [642, 4, 70, 56, 14, 68, 42, 12, 116, 22],
        "cvae": [865, 5, 65, 66, 29, 73, 25, 31, 118, 19],
        "deep_svdd": [398, 667, 76, 59, 106, 135, 92, 136, 30, 33],
        "drocc": [360, 0, 116, 68, 37, 57, 88, 2, 38, 8],
        "f_anogan": [230, 3, 93, 51, 27, 64, 46, 20, 94, 10],
    },
    ("all_vs_one", "7"): {
        "vae": [22, 2, 79, 49, 22, 67, 33, 121, 106, 19],
        "cvae": [24, 2, 78, 65, 32, 77, 18, 278, 118, 21],
        "deep_svdd": [250, 726, 151, 143, 204, 172, 134, 403, 65, 118],
        "drocc": [166, 1, 43, 97, 6, 27, 6, 39, 7, 3],
        "f_anogan": [24, 2, 79, 39, 30, 56, 38, 86, 78, 15],
    },
}
# Doorenbos, Sznitman and Márquez-Neila, tables 1 and 2.
_CIFAR = {
    "IF": [845, 944, 715, 726, 871, 672, 855, 814, 876, 935],
    "kNN (k=2)": [865, 956, 738, 752, 873, 776, 894, 846, 897, 942],
    "kNN (k=20)": [848, 955, 705, 733, 861, 760, 877, 835, 890, 943],
    "LOF (k=2)": [817, 930, 766, 783, 804, 763, 826, 831, 892, 916],
    "LOF (k=20)": [877, 957, 797, 798, 880, 785, 906, 836, 921, 950],
    "Mahalanobis": [907, 964, 799, 814, 917, 854, 923, 895, 930, 960],
    "NL-Invs": [913, 966, 805, 813, 920, 860, 926, 903, 926, 961],
}
_TABLES = {
    "IF": [553, 794, 1000, 402, 597, 969, 570, 966, 997, 954],
    "kNN (k=2)": [762, 719, 1000, 767, 941, 999, 990, 971, 999, 1000],
    "kNN (k=20)": [665, 645, 1000, 484, 889, 1000, 980, 982, 999, 1000],
    "LOF (k=2)": [755, 733, 960, 921, 912, 996, 1000, 913, 991, 972],
    "LOF (k=20)": [752, 669, 1000, 481, 912, 997, 1000, 969, 999, 985],
    "Mahalanobis": [570, 660, 1000, 459, 846, 991, 580, 941, 997, 948],
    "NL-Invs": [555, 848, 1000, 660, 902, 991, 1000, 945, 999, 1000],
}
_PUBLISHED = {
    ("mnist", "one_vs_all"): (DIGITS, _ONE_VS_ALL),
    ("mnist", "all_vs_one"): (DIGITS, _ALL_VS_ONE),
    ("cifar10", "one_vs_all"): (CIFAR_CLASSES, _CIFAR),
    ("classes", "one_vs_all"): (CIFAR_CLASSES, _CIFAR),
    ("goldstein", ""): (GOLDSTEIN, _TABLES),
}


def _fractions(names: list[str], thousandths: list[int]) -> dict[str, float]:
    return {name: value / 1000 for name, value in zip(names, thousandths, strict=False)}


def published(source: str, setting: str, method: str) -> dict[str, float]:
    """The AUROC by class or table; empty where the papers have nothing."""
    cases, rows = _PUBLISHED.get((source, setting), ([], {}))
    return _fractions(cases, rows.get(method, []))


def published_rejections(setting: str, digit: str, method: str) -> dict[str, float]:
    return _fractions(DIGITS, _REJECTED.get((setting, digit), {}).get(method, []))
