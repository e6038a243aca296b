"""Find the tracks that move as one body, and predict each from the others.

Under an affine camera, the image paths of a rigid body's points span only three dimensions. So a
point's position is a fixed weighted mean of other points' positions, whatever its depth. Those
weights are learned from where the tracks were at past keyframes. No calibration is needed.
"""
