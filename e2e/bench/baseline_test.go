//go:build bench

package bench

// measureBaseline compares this build of the module with another, which must accept the same settings.
func measureBaseline(l *runner) string {
	if *baseline == "" {
		return ""
	}
	baselines := map[*row]*row{}
	addPair := func(w workload, v variant) {
		other := v.with(v.name+", baseline", func(v *variant) { v.env = "ENVOY_DYNAMIC_MODULES_SEARCH_PATH=" + *baseline })
		current, previous := l.addRow(w, v), l.addRow(w, other)
		baselines[current], baselines[previous] = previous, previous
	}
	first, replay := l.newFirstAttemptWorkload(), l.newReplayWorkload()
	addPair(first, module)
	addPair(first, moduleRelay)
	addPair(replay, module)
	addPair(replay, moduleNoLRU)
	if !l.runRounds(scaleDuration(1), nil) {
		return ""
	}
	return l.formatTable("To baseline", func(r *row) *row { return baselines[r] }) + l.describeConditions()
}
