package openapi

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/policy"
)

// maxListed bounds the names that one message lists.
const maxListed = 8

// Findings is the result of Check.
type Findings struct {
	Errors, Warnings []*policy.Error
	// Unguarded lists the write operations that no route matches in full.
	Unguarded []string
}

// Check looks for each route of set among the operations, and for each of its pointers in their request schemas.
func (s *Spec) Check(set *policy.Set) Findings {
	c := checker{guarded: map[*operation]bool{}, found: map[policy.FieldReference]bool{}}
	for _, route := range set.Routes() {
		pattern, position := set.Pattern(route)
		operations, fullMatch := s.findOperations(&pattern)
		if len(operations) == 0 {
			c.errors = append(c.errors, finding{Error: position.Errorf("the description has no %s%s", strict.Quote(pattern.String()), s.suggest(&pattern, len(c.errors)))})
			continue
		}
		for _, o := range operations {
			c.guarded[o] = c.guarded[o] || fullMatch
		}
		if route.Mode != policy.Off {
			for _, reference := range set.FieldReferences(route) {
				c.checkReference(reference, route, &pattern, operations)
			}
			for _, o := range operations {
				if o.isRoutedTo(set, route) {
					c.checkOperation(o, route, position)
				}
			}
		}
	}
	findings := Findings{Errors: c.unsuppressed(c.errors), Warnings: c.unsuppressed(c.warnings)}
	for _, o := range s.operations {
		if o.needsRoute() && !c.guarded[o] {
			findings.Unguarded = append(findings.Unguarded, o.String())
		}
	}
	return findings
}

// findOperations returns the operations that p matches fully or, if there are none, partially.
func (s *Spec) findOperations(p *policy.Pattern) (operations []*operation, fullMatch bool) {
	var byLevel [completeMatch + 1][]*operation
	for _, o := range s.operations {
		if f := o.match(p); f != noMatch {
			byLevel[f] = append(byLevel[f], o)
		}
	}
	if len(byLevel[completeMatch]) > 0 {
		return byLevel[completeMatch], true
	}
	return byLevel[partialMatch], false
}

// suggest returns a hint with the operation that is most similar to p. The search is slow, so only the first 20
// errors get one.
func (s *Spec) suggest(p *policy.Pattern, earlierErrors int) string {
	if earlierErrors >= 20 {
		return ""
	}
	patternPath := strings.Join(p.Segments, "/")
	best, bestDistance := "", max(3, len(patternPath)/3)+1
	for _, o := range s.operations {
		for _, path := range o.paths {
			literals := slices.Clone(path)
			for i := range literals {
				if isParameter(literals[i]) {
					literals[i] = policy.Wildcard
				}
			}
			operationPath := strings.Join(literals, "/")
			distance := levenshtein.ComputeDistance(strings.ToLower(patternPath), strings.ToLower(operationPath))
			if strings.HasSuffix(operationPath, "/"+patternPath) || strings.HasSuffix(patternPath, "/"+operationPath) {
				// Only the base path differs.
				distance = min(distance, 2)
			}
			if p.Method != "" && p.Method != o.method {
				distance += 3
			}
			if distance < bestDistance {
				best, bestDistance = "; did you mean "+strict.Quote(o.method+" "+path.String())+"?", distance
			}
		}
	}
	return best
}

type checker struct {
	errors, warnings []finding
	guarded          map[*operation]bool
	// found holds the references that exist in the operations of at least one route.
	found map[policy.FieldReference]bool
}

// finding is an error or warning. It is suppressed if suppressedBy is found for another route.
type finding struct {
	*policy.Error
	suppressedBy policy.FieldReference
}

func (c *checker) unsuppressed(findings []finding) (unsuppressed []*policy.Error) {
	for _, f := range findings {
		if !c.found[f.suppressedBy] {
			unsuppressed = append(unsuppressed, f.Error)
			if f.suppressedBy != (policy.FieldReference{}) {
				c.found[f.suppressedBy] = true
			}
		}
	}
	return unsuppressed
}

// checkOperation looks for what would leave the retries of o unguarded.
func (c *checker) checkOperation(o *operation, route *policy.Route, position strict.Position) {
	name, sources := strict.Quote(o.String()), o.listKeySources()
	switch {
	case o.isStreaming():
		c.warnings = append(c.warnings, finding{Error: position.Errorf("%s is a streaming method, so its keyed calls are refused", name)})
	case o.rpc != nil && route.RPC == nil:
		c.warnings = append(c.warnings, finding{Error: position.Errorf(
			"%s is compared without its message type; give it its own route, in a policy with descriptorSet or descriptorSetFile", name)})
	case len(sources) > 0 && !slices.ContainsFunc(sources, func(s keySource) bool { return o.usesKeySource(route, s) }):
		c.warnings = append(c.warnings, finding{Error: position.Errorf(
			"%s declares its key as %s, which keyFrom lacks, so a retry would run again", name, formatKeySources(sources))})
	}
}

// checkMediaTypes returns the problem with a pointer into bodies that are not parsed, or "".
func checkMediaTypes(operations []*operation, format canon.BodyFormat, reference policy.FieldReference) (problem string) {
	var opaque []string
	hasParsedType := false
	for _, o := range operations {
		names := o.listOpaqueMediaTypes(format)
		hasParsedType = hasParsedType || len(names) < len(o.mediaTypes)
		for _, name := range names {
			opaque = appendOnce(opaque, name)
		}
	}
	switch {
	case len(opaque) == 0 || hasParsedType && !appliesToEveryRequest(reference):
		return ""
	case format != canon.AutoFormat:
		return fmt.Sprintf("has bodyFormat: %s, so %s finds no value", format, strict.Quote(reference.Text))
	}
	return fmt.Sprintf("takes %s, which is hashed as bytes, so %s finds no value; set bodyFormat if the body is JSON or a JWT", List(opaque), strict.Quote(reference.Text))
}

// appliesToEveryRequest is false for a reference that only excludes or normalizes.
func appliesToEveryRequest(reference policy.FieldReference) bool {
	return reference.Setting == "include" || reference.Setting == "scope" || reference.Setting == "keyFrom"
}

func (c *checker) checkReference(reference policy.FieldReference, route *policy.Route, p *policy.Pattern, operations []*operation) {
	var problem string
	var certain bool
	switch reference.Setting {
	case "headers":
		problem = checkParameter(operations, "header", reference.Text)
	case "ignoreQuery":
		problem = checkParameter(operations, "query", reference.Text)
	default:
		var body shape
		for _, o := range operations {
			if body = append(body, o.body...); o.defect != nil && len(o.body) == 0 {
				body = append(body, &schema{defect: o.defect})
			}
		}
		// Under bodyFormat, the schema often describes only a string, and not the JSON or the claims in it.
		if problem = checkMediaTypes(operations, route.BodyFormat, reference); problem == "" && (route.BodyFormat == canon.AutoFormat || len(body.names()) > 0) {
			problem, certain = checkPointer(body.distinct(), reference.Text)
		}
	}
	if problem == "" {
		c.found[reference] = true
		return
	}
	f := finding{Error: reference.Errorf("%s %s", strict.Quote(p.String()), problem)}
	// Such a reference may be under defaults, and need not apply to every route.
	if !appliesToEveryRequest(reference) {
		f.suppressedBy = reference
	}
	if certain {
		c.errors = append(c.errors, f)
	} else {
		c.warnings = append(c.warnings, f)
	}
}

func checkParameter(operations []*operation, in, name string) (problem string) {
	var names []string
	for _, o := range operations {
		if o.rpc != nil || o.findParameter(in, name) != nil {
			return ""
		}
		for _, parameter := range o.parameters {
			if parameter.in == in {
				names = append(names, parameter.name)
			}
		}
	}
	// OpenAPI does not declare these two headers as parameters.
	if in == "header" && (name == "accept" || name == "content-type") {
		return ""
	}
	problem = fmt.Sprintf("declares no %s parameter %s", in, strict.Quote(name))
	if closest := strict.ClosestMatch(name, names); closest != "" {
		problem += "; did you mean " + strict.Quote(closest) + "?"
	}
	return problem
}

// checkPointer returns the problem with pointer, or "". certain is false if the schema allows undeclared members.
func checkPointer(body shape, pointer string) (problem string, certain bool) {
	if len(body) == 0 {
		return "has no request body for " + strict.Quote(pointer) + " to point into", true
	}
	tokens := strings.Split(pointer, "/")
	for i := 1; i < len(tokens); i++ {
		if err := body.findDefect(); err != nil && len(body.member(unescapeToken.Replace(tokens[i]))) == 0 {
			return fmt.Sprintf("needs a schema for %s that cannot be read: %v", strict.Quote(pointer), err), true
		}
		next, declared := body.step(tokens[i])
		if len(next) > 0 && declared {
			body = next
			continue
		}
		suggestion := slices.Clone(tokens)
		if closest := strict.ClosestMatch(unescapeToken.Replace(tokens[i]), body.names()); closest != "" {
			suggestion[i] = escapeToken.Replace(closest)
		} else if elements := body.elements(); len(elements) > 0 {
			suggestion = slices.Insert(suggestion, i, "*")
		} else if len(next) > 0 {
			body = next
			continue
		} else {
			return "has no " + strict.Quote(pointer) + " in its request schema; " + describe(body, strings.Join(tokens[:i], "/")), true
		}
		return fmt.Sprintf("has no %s in its request schema; did you mean %s?", strict.Quote(pointer), strict.Quote(strings.Join(suggestion, "/"))), len(next) == 0
	}
	return "", false
}

func describe(s shape, pointer string) string {
	subject, names := "the body", s.names()
	if pointer != "" {
		subject = strict.Quote(pointer)
	}
	if len(names) == 0 {
		return subject + " has no members"
	}
	return subject + " has " + List(names)
}

// List formats the first maxListed names for a message.
func List(names []string) string {
	var quoted []string
	for _, name := range names[:min(len(names), maxListed)] {
		quoted = append(quoted, strict.Quote(name))
	}
	text := strings.Join(quoted, ", ")
	if len(names) > maxListed {
		text += fmt.Sprintf(" and %d more", len(names)-maxListed)
	}
	return text
}
