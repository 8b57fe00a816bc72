package filter

import (
	"strings"

	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// readHeadReferences reads the references that are not in the body. It takes the first value of a repeated source.
func (c *caller) readHeadReferences(route *policy.Route, head *RequestHead) {
	if len(route.Correlate) == 0 {
		return
	}
	c.references = make([]string, len(route.Correlate))
	for i := range route.Correlate {
		for value := range findHeadValues(route, head, &route.Correlate[i].Source) {
			c.references[i] = strings.Trim(value, " \t")
			break
		}
	}
}

// hashReferences returns the references that have been read so far.
func (c *caller) hashReferences(route *policy.Route, secret *store.Secret) (references []Reference) {
	for i, value := range c.references {
		if name := route.Correlate[i].Name; value != "" {
			references = append(references, Reference{Name: name, Hash: secret.HashReference(name, value)})
		}
	}
	return references
}
