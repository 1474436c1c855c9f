package main

// growthWorkloads measure Apogee at a usual size and at ten times it.
var growthWorkloads []workload
