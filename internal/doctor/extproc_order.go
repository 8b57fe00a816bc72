package doctor

import "strings"

// checkFiltersBeforeProcessor reports the earlier filters that Envoy cannot combine with a processor that buffers the body.
func (in *instance) checkFiltersBeforeProcessor() {
	containsText := func(root *node, text string) bool {
		return root.find(func(n *node) bool { return strings.Contains(n.scalar, text) }) != nil
	}
	for _, f := range in.chain.filters[:in.index] {
		switch f.typeName {
		case "Decompressor":
			enabled := f.config.get("request_direction_config", "common_config", "enabled")
			if enabled == nil || enabled.get("default_value").isTrue() {
				in.reportf(nil, f.entry, "switch off request_direction_config in %s, or use the module: the decompressor adds trailers to a body of unknown length, "+
					"which a processor cannot distinguish from a full buffer", f.name)
			}
		case "Lua":
			if containsText(f.config, "bodyChunks") && containsText(f.config, "httpCall") {
				in.reportf(nil, f.entry, "replace bodyChunks() by body() in %s, or use the module: a script that pauses while it streams a body can stall ext_proc", f.name)
			}
		}
	}
}
