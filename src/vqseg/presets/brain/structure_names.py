"""The brain's structures, by FreeSurfer's numbers and names."""

PAIRED = {  # left and right
    (2, 41): "Cerebral-White-Matter",
    (3, 42): "Cerebral-Cortex",
    (4, 43): "Lateral-Ventricle",
    (5, 44): "Inf-Lat-Vent",
    (7, 46): "Cerebellum-White-Matter",
    (8, 47): "Cerebellum-Cortex",
    (10, 49): "Thalamus",
    (11, 50): "Caudate",
    (12, 51): "Putamen",
    (13, 52): "Pallidum",
    (17, 53): "Hippocampus",
    (18, 54): "Amygdala",
    (26, 58): "Accumbens-area",
    (28, 60): "VentralDC",
}
SINGLE = {14: "3rd-Ventricle", 15: "4th-Ventricle", 16: "Brain-Stem", 24: "CSF"}
STRUCTURE_NAMES = SINGLE | {
    number: f"{side}-{name}"
    for pair, name in PAIRED.items()
    for side, number in zip(("Left", "Right"), pair, strict=True)
}
LESIONS = (78, 79)

# Single structures and groups, by the left's numbers.
CEREBRAL_WHITE, CEREBRAL_CORTEX, LATERAL_VENTRICLE, EXTRACEREBRAL_CSF = 2, 3, 4, 24
VENTRICLES, OUTER_CSF = (4, 5, 14, 15), (0, 24)
CORTEX, NUCLEI = (3, 8, 17, 18), (10, 11, 12, 13, 26)
WHITE_MATTER, STEM = (2, 7), (16, 28)
