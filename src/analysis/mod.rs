//! Pure functions that judge: the leak verdict and the memory breakdown.
