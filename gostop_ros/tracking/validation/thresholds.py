"""Every constant of groups and validation, with how it was chosen.

Those marked *set* were chosen by the reasoning given, and have not been searched over. None was
fitted to a single clip.
"""

# Keyframes. Set: a move well above a track's error, and about a frame's interval.
KEYFRAME_MOVE_PX = 4.0
KEYFRAME_INTERVAL_US = 30_000
KEYFRAME_FLOOR_PX = 0.4  # a good track's error; no keyframe counts as better than this

# Ranking neighbours, in pixels of stray. Set: a track on the same body 100 px away ranks with a
# near one that shows 4 px of parallax, and one with no common past is taken to stray by 3 px.
RANK_PER_PX = 0.04
NEWCOMER_PX = 3.0
# The stray within which two tracks get one label. Set: two good tracks' errors, and a warp's.
SAME_BODY_PX = 1.0
SAME_BODY_PER_PX = 0.04

# Kriging. All are set.
NEIGHBOUR_FLOOR_PX = 0.3  # the median error of a good track
NEIGHBOUR_PER_PX = 0.008  # what a lens bends and an affine model does not
NEIGHBOUR_PER_STRAY = 0.1  # the share of past parallax that is not linear
WARP_SIGMA = 0.08  # the mean error of patchnet's warps in training
DEFORMATION = 3.0  # the present deviation's variance, over that of the past ones
PARALLAX = 0.02  # for each pixel beyond the places where the track was known
GROUP_FLOOR_PX = 0.4
OUTLIER_CHI2 = 14.0  # passed by chance once in a thousand, with two degrees of freedom
DISSENT = 0.3  # outliers with this share of the weight double the variance

# A track that is this sure is tested only this often. Set: it cannot be dragged far in that time.
CHECK_INTERVAL_US = 15_000
SURE_SIGMA_PX = 0.7
SURE_DOUBT = 0.01

# The priors of the test. All are set.
LEAST_DOUBT = 0.004  # no tracker is taken at its word
HIDDEN_DOUBT = 0.7  # of a measurement of a covered point; the rest of its patch may still show
LEAVING_AT_REST = 0.4  # a track that has only rested beside its group may well be on another body
LEAST_LEAVING = 0.01  # one that has moved with it seldom is
COMPANY_PX = 6.0  # moving this far together halves the first of these
SCATTER_PX = 4.0  # how far a wrong source is off: about a tracker's reach
PAST_SIGMA_FACTOR = 2.0  # a frame sees drift that a track's own sigma does not
PAST_DOUBT = 0.1
# A smaller change is not worth restarting a tracker for. Set: under the median error.
NUDGE_PX = 0.25
# A frame moves a track only by more than its own noise.
CORRECTION_SIGMAS = 1.5
LEAST_CORRECTION_PX = 0.1

# TRACKING, by a tracker's own word. Set: 5 px, the bound of a wrong position, is three such sigmas.
TRACKING_SIGMA_PX = 1.6
TRACKING_DOUBT = 0.1
TRACKING_VISIBILITY = 0.5
# TRACKING, by the judge. Of 0.05, 0.1 and 0.15, this is the lowest bound on its doubt that keeps
# the usable share of the solid test scenes over 82%. The others are set.
JUDGED_DOUBT = 0.1
JUDGED_VISIBILITY = 0.6
ADRIFT_CHANCE = 0.7  # of being over 15 px off, from which a track needs others to find it
SHOWN_PX = 1.0  # without a frame, a track must have moved further than noise can move it
LOCATED_SIGMA_PX = 10.0  # a vaguer prediction is ignored, and a vaguer track gives no row
# Set: long enough for a hand to pass. A detected track is quicker to replace than to wait for.
GIVE_UP_US = 2_000_000
DETECTED_GIVE_UP_US = 400_000

# Between stops. Set, so that a track coasts only after its forced stop has been missed.
SIGMA_PER_EXTRAPOLATED = 0.15
SIGMA_PER_UNEXPLAINED = 0.45
STALE_SIGMA_PX = 2.0
LONGEST_MOVE_PX = 5.0  # about the longest move that patchnet trains on
CARRIED_MOVE_PX = 2.5
CARRIED_INTERVAL_US = 25_000
