"""The pseudo-labels that JCL, MCI, CAN and SHOT train on."""
