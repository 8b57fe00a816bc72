package jsondoc

// A form can encode a list in several ways, which upstreams parse differently. Each array that is generated from a
// form therefore starts with a tag for its encoding. Pointers skip the tag.
const (
	RepeatedList = `["&",`   // a=1&a=2
	AppendedList = `["[]",`  // a[]=1&a[]=2
	IndexedList  = `["[0]",` // a[0]=1&a[1]=2
	// MixedList holds fields with conflicting structures (a=1&a[b]=2) or unbalanced brackets: the rest of each name
	// and then its value, in request order. Pointers treat it as a scalar.
	MixedList = `["?",`
)
