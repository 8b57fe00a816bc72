package openapi

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxNameSize keeps a route's name readable in metrics and logs. A name is longer only if no shorter one is unique.
const maxNameSize = 40

var versionSegment = regexp.MustCompile(`^v\d+[a-z0-9-]*$`)

// assignNames gives each route the first of its candidate names that no other route could have.
func assignNames(routes []*route) {
	candidates, counts := make([][]string, len(routes)), map[string]int{}
	for i, r := range routes {
		candidates[i] = r.operations[0].listNameCandidates()
		for _, name := range candidates[i] {
			counts[name]++
		}
	}
	isUsed := map[string]bool{}
	for i, r := range routes {
		index := slices.IndexFunc(candidates[i], func(name string) bool { return counts[name] == 1 })
		if index < 0 {
			index = len(candidates[i]) - 1
		}
		base := candidates[i][index]
		r.name = base
		for n := 2; isUsed[r.name]; n++ {
			r.name = base + "-" + strconv.Itoa(n)
		}
		isUsed[r.name] = true
	}
}

// listNameCandidates returns the operation's id, and then its method with more and more of its path's last segments.
func (o *operation) listNameCandidates() (names []string) {
	add := func(name string) {
		if name != "" && len(name) <= maxNameSize && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	id := toKebabCase(o.id)
	if o.rpc != nil {
		add(id)
		add(toKebabCase(string(o.rpc.Parent().Name())) + "-" + id)
		if len(names) == 0 {
			add(truncateName(id))
		}
	} else if !o.hasGeneratedID() {
		add(id)
	}
	if o.rpc != nil && len(names) > 0 {
		return names
	}
	method, path, words, suffix := strings.ToLower(o.method), o.paths[0], "", ""
	if method == "post" && len(path) > 0 && isParameter(path[len(path)-1]) {
		// POST is the one method that often applies both to a collection and to its items.
		suffix = "-item"
	}
	firstWord, lastWord := "", ""
	for _, segment := range slices.Backward(path) {
		if word := toKebabCase(segment); !isParameter(segment) && word != "" && !versionSegment.MatchString(word) {
			words, firstWord, lastWord = "-"+word+words, word, cmp.Or(lastWord, word)
			add(method + words + suffix)
		}
	}
	if firstWord != lastWord {
		add(method + "-" + firstWord + "-" + lastWord + suffix)
	}
	// A long name is still clearer than a number.
	if fullName := method + words + suffix; len(fullName) <= 2*maxNameSize {
		return appendOnce(names, fullName)
	}
	return appendOnce(names, truncateName(method+words))
}

// hasGeneratedID reports whether the id only repeats the method and the path, with its parameters.
func (o *operation) hasGeneratedID() bool {
	id := toKebabCase(o.id)
	return strings.HasPrefix(id, strings.ToLower(o.method)+"-") && slices.ContainsFunc(o.paths[0], isParameter) &&
		strings.HasSuffix(strings.ReplaceAll(toKebabCase(o.paths[0].String()), "-", ""), strings.ReplaceAll(id[len(o.method):], "-", ""))
}

// truncateName shortens name to maxNameSize, at the end of a word if it has several.
func truncateName(name string) string {
	if len(name) <= maxNameSize {
		return name
	}
	if end := strings.LastIndexByte(name[:maxNameSize+1], '-'); end > 0 {
		return name[:end]
	}
	return name[:maxNameSize]
}
