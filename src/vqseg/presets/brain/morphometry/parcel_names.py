"""The cortex's regions, by Neuromorphometrics' numbers and names.

The table is a modified copy of DLMUSE's, under the licence in ``networks/NOTICE.md``.
"""

# The right region has the even number, and the left one has the next.
_REGIONS = {
    100: ("AnteriorCingulateGyrus", "limbic"),
    102: ("AnteriorInsula", "frontal"),
    104: ("AnteriorOrbitalGyrus", "frontal"),
    106: ("AngularGyrus", "parietal"),
    108: ("CalcarineCortex", "occipital"),
    112: ("CentralOperculum", "frontal"),
    114: ("Cuneus", "occipital"),
    116: ("EntorhinalArea", "limbic"),
    118: ("FrontalOperculum", "frontal"),
    120: ("FrontalPole", "frontal"),
    122: ("FusiformGyrus", "temporal"),
    124: ("GyrusRectus", "frontal"),
    128: ("InferiorOccipitalGyrus", "occipital"),
    132: ("InferiorTemporalGyrus", "temporal"),
    134: ("LingualGyrus", "occipital"),
    136: ("LateralOrbitalGyrus", "frontal"),
    138: ("MiddleCingulateGyrus", "limbic"),
    140: ("MedialFrontalCortex", "frontal"),
    142: ("MiddleFrontalGyrus", "frontal"),
    144: ("MiddleOccipitalGyrus", "occipital"),
    146: ("MedialOrbitalGyrus", "frontal"),
    148: ("PostcentralGyrusMedialSegment", "parietal"),
    150: ("PrecentralGyrusMedialSegment", "frontal"),
    152: ("SuperiorFrontalGyrusMedialSegment", "frontal"),
    154: ("MiddleTemporalGyrus", "temporal"),
    156: ("OccipitalPole", "occipital"),
    160: ("OccipitalFusiformGyrus", "occipital"),
    162: ("OpercularPartInferiorFrontalGyrus", "frontal"),
    164: ("OrbitalPartInferiorFrontalGyrus", "frontal"),
    166: ("PosteriorCingulateGyrus", "limbic"),
    168: ("Precuneus", "parietal"),
    170: ("ParahippocampalGyrus", "limbic"),
    172: ("PosteriorInsula", "frontal"),
    174: ("ParietalOperculum", "frontal"),
    176: ("PostcentralGyrus", "parietal"),
    178: ("PosteriorOrbitalGyrus", "frontal"),
    180: ("PlanumPolare", "temporal"),
    182: ("PrecentralGyrus", "frontal"),
    184: ("PlanumTemporale", "temporal"),
    186: ("SubcallosalArea", "frontal"),
    190: ("SuperiorFrontalGyrus", "frontal"),
    192: ("SupplementaryMotorCortex", "frontal"),
    194: ("SupramarginalGyrus", "parietal"),
    196: ("SuperiorOccipitalGyrus", "occipital"),
    198: ("SuperiorParietalLobule", "parietal"),
    200: ("SuperiorTemporalGyrus", "temporal"),
    202: ("TemporalPole", "temporal"),
    204: ("TriangularPartInferiorFrontalGyrus", "frontal"),
    206: ("TransverseTemporalGyrus", "temporal"),
}
RIGHT_PARCELS = tuple(_REGIONS)
PARCEL_NAMES = {
    right + is_left: f"{name}_{side}"
    for right, (name, _) in _REGIONS.items()
    for is_left, side in enumerate("RL")
}
LOBES = {
    f"{lobe.title()}Lobe_{side}": [r + is_left for r, (_, own) in _REGIONS.items() if own == lobe]
    for lobe in ("frontal", "parietal", "temporal", "occipital", "limbic")
    for is_left, side in enumerate("RL")
}
