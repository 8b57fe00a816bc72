// Package strict parses policies and settings in YAML or JSON. Unknown fields are errors, and each error has a
// file, line and field.
package strict

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"go.yaml.in/yaml/v4"
)

const (
	// MaxSize is the maximum size of a file, in bytes.
	MaxSize = 4 << 20
	// maxValues bounds the parser's tree, which needs about 100 times the memory of dense text.
	maxValues = 200_000
	// maxExpanded bounds the size of a file with its aliases expanded.
	maxExpanded = 2 * MaxSize
)

// ErrTooLarge is the error for input over MaxSize.
var ErrTooLarge = fmt.Errorf("larger than the limit of %d MiB", MaxSize>>20)

// ReadAll reads up to MaxSize bytes from r. name identifies the input in errors.
func ReadAll(name string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if len(data) > MaxSize {
		return nil, fmt.Errorf("%s: %w", name, ErrTooLarge)
	}
	return data, err
}

// ReadFile reads a file up to MaxSize.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadAll(path, file)
}

// Documents returns the documents in data that are not empty. The values report their errors to r.
func (r *Report) Documents(name string, data []byte) []Value {
	if len(data) > MaxSize {
		r.Add(Position{File: name}.Errorf("%v", ErrTooLarge))
		return nil
	}
	if r.values += countValues(data); r.values > maxValues {
		r.Add(Position{File: name}.Errorf("more than the limit of %d fields and list items", maxValues))
		return nil
	}
	roots, err := compose(data)
	if err != nil {
		r.Add(SyntaxError(name, data, err))
		return nil
	}
	from := &source{name: name, report: r}
	sizes := expansion{anchors: map[*yaml.Node]int{}}
	var documents []Value
	for _, root := range roots {
		if invalid, reason := sizes.add(root); invalid != nil {
			r.Add(Position{File: name, Line: invalid.Line}.Errorf("%s", reason))
			return nil
		}
		if root.ShortTag() != nullTag {
			documents = append(documents, Value{source: from, node: resolve(root), line: root.Line})
		}
	}
	return documents
}

// countValues returns an upper bound on the fields and items in data, by counting their delimiters, including
// those in strings and comments.
func countValues(data []byte) (count int) {
	for i, c := range data {
		if c == ',' || c == ':' || c == '[' || c == '{' || (c == '-' || c == '?') && (i+1 == len(data) || data[i+1] <= ' ') {
			count++
		}
	}
	return count
}

func compose(data []byte) ([]*yaml.Node, error) {
	loader, err := yaml.NewLoader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	var roots []*yaml.Node
	for {
		var document yaml.Node
		if err := loader.Load(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, document.Content...)
	}
}

// SyntaxError converts an error of the YAML library about data to an Error.
func SyntaxError(name string, data []byte, err error) *Error {
	var syntax *yaml.LoadError
	if !errors.As(err, &syntax) {
		return Position{File: name}.Errorf("not valid YAML or JSON: %v", err)
	}
	// The library reports the end of the input on an extra line.
	lines := 1 + bytes.Count(bytes.TrimSuffix(data, []byte("\n")), []byte("\n"))
	position, reason := Position{File: name, Line: min(syntax.Mark.Line, lines)}, syntax.Message
	if syntax.Stage == yaml.ReaderStage {
		// The reader counts bytes, not lines.
		position.Line = 1 + bytes.Count(data[:min(max(syntax.Mark.Index, 0), len(data))], []byte("\n"))
		return position.Errorf("not UTF-8 text: %s", reason)
	}
	if syntax.ContextMsg != "" && syntax.ContextMark.Line != position.Line {
		reason += fmt.Sprintf(" (%s from line %d)", syntax.ContextMsg, syntax.ContextMark.Line)
	}
	return position.Errorf("not valid YAML or JSON: %s%s", reason, diagnoseSyntax(data, max(position.Line-1, 1), position.Line))
}

// diagnoseSyntax returns a hint if lines first to last contain a common cause of syntax errors that the parser
// does not name.
func diagnoseSyntax(data []byte, first, last int) string {
	number := 0
	for line := range bytes.Lines(data) {
		switch number++; {
		case number < first:
		case number > last:
			return ""
		case bytes.Contains(line, []byte("\u00a0")):
			return fmt.Sprintf("; line %d has a no-break space", number)
		case bytes.HasPrefix(bytes.TrimSpace(line), []byte("//")):
			return fmt.Sprintf("; the comment on line %d must start with #", number)
		case line[0] == '\t' && data[0] != '{':
			return fmt.Sprintf("; line %d is indented with a tab", number)
		}
	}
	return ""
}

// expansion computes the size of a file with its aliases expanded, without expanding them.
type expansion struct {
	size int
	// anchors holds the size of each anchored node whose end has been reached.
	anchors map[*yaml.Node]int
}

// add adds the size of node. If the file must be rejected, it returns the invalid node and the reason.
func (e *expansion) add(node *yaml.Node) (invalid *yaml.Node, reason string) {
	start := e.size
	if node.Kind == yaml.AliasNode {
		size, ended := e.anchors[node.Alias]
		if !ended {
			return node, "an alias refers to a value that contains it"
		}
		e.size += size
	}
	if e.size += 1 + len(node.Value); e.size > maxExpanded {
		return node, fmt.Sprintf("aliases expand the file to more than %d MiB", maxExpanded>>20)
	}
	if node.Style&yaml.TaggedStyle != 0 && node.ShortTag() != textTag {
		return node, "the YAML tag " + Quote(node.Tag) + " is not supported"
	}
	for _, child := range node.Content {
		if invalid, reason := e.add(child); invalid != nil {
			return invalid, reason
		}
	}
	if node.Anchor != "" {
		e.anchors[node] = e.size - start
	}
	return nil, ""
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
