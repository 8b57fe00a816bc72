package valkey

var ComputeSlot = computeSlot
