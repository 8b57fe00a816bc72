package doctor

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v4"
)

const (
	// MaxSize is the size limit of a configuration, in bytes.
	MaxSize = 128 << 20
	// maxYAMLSize is lower because the YAML parser's tree is about 100 times the size of dense input.
	maxYAMLSize = 8 << 20
	// maxExpandedNodes limits a YAML document with each alias replaced by its value.
	maxExpandedNodes = 4_000_000
)

func parseDocument(data []byte) (*node, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("the configuration exceeds the limit of %d MiB", MaxSize>>20)
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	parser := jsonParser{decoder: jsontext.NewDecoder(bytes.NewReader(data)), data: data, line: 1}
	root, err := parser.parseValue()
	if err == nil && root != nil && root.kind == mappingNode {
		return root, nil
	}
	if len(data) > maxYAMLSize {
		return nil, errors.Join(fmt.Errorf("the configuration is not a JSON object, and exceeds the YAML limit of %d MiB", maxYAMLSize>>20), err)
	}
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 {
		return nil, errors.New("the configuration is empty")
	}
	converter := yamlConverter{anchors: map[*yaml.Node]anchor{}}
	return converter.convert(document.Content[0])
}

type jsonParser struct {
	decoder *jsontext.Decoder
	data    []byte
	// line is the line number at offset.
	line   int
	offset int64
}

func (p *jsonParser) readToken() (jsontext.Token, error) {
	token, err := p.decoder.ReadToken()
	end := p.decoder.InputOffset()
	p.line += bytes.Count(p.data[p.offset:end], []byte("\n"))
	p.offset = end
	return token, err
}

// parseValue returns nil for null.
func (p *jsonParser) parseValue() (*node, error) {
	token, err := p.readToken()
	if err != nil || token.Kind() == 'n' {
		return nil, err
	}
	n := &node{line: p.line}
	switch token.Kind() {
	case '{':
		n.kind = mappingNode
	case '[':
		n.kind = listNode
	default:
		n.scalar, n.isString = token.String(), token.Kind() == '"'
		return n, nil
	}
	for kind := p.decoder.PeekKind(); kind != '}' && kind != ']'; kind = p.decoder.PeekKind() {
		var key string
		if n.kind == mappingNode {
			if token, err = p.readToken(); err != nil {
				return nil, err
			}
			key = token.String()
		}
		child, err := p.parseValue()
		if err != nil {
			return nil, err
		}
		n.appendChild(key, child)
	}
	_, err = p.readToken()
	return n, err
}

func (n *node) appendChild(key string, child *node) {
	if child == nil {
		return
	}
	if n.kind == mappingNode {
		n.keys = append(n.keys, key)
	}
	n.children = append(n.children, child)
}

type anchor struct {
	value     *node
	nodeCount int
}

type yamlConverter struct {
	// anchors holds the anchored values that are completely converted.
	anchors   map[*yaml.Node]anchor
	nodeCount int
}

// convert returns nil for null. An alias shares the node of its anchor, and so reports the anchor's lines.
func (c *yamlConverter) convert(source *yaml.Node) (*node, error) {
	if source.Kind == yaml.AliasNode {
		target, complete := c.anchors[source.Alias]
		if c.nodeCount += target.nodeCount; !complete || c.nodeCount > maxExpandedNodes {
			return nil, fmt.Errorf("line %d: alias *%s is recursive, or expands the document to over %d values", source.Line, source.Value, maxExpandedNodes)
		}
		return target.value, nil
	}
	startCount := c.nodeCount
	c.nodeCount++
	n := &node{line: source.Line, scalar: source.Value, isString: source.ShortTag() == "!!str"}
	switch {
	case source.Kind == yaml.MappingNode:
		n.kind = mappingNode
	case source.Kind == yaml.SequenceNode:
		n.kind = listNode
	case source.ShortTag() == "!!null":
		n = nil
	}
	for i := 0; i < len(source.Content); i++ {
		key := source.Content[i]
		if n.kind == mappingNode {
			if key.Value == "<<" {
				return nil, fmt.Errorf("line %d: Envoy does not support the YAML merge key <<", key.Line)
			}
			i++
		}
		child, err := c.convert(source.Content[i])
		if err != nil {
			return nil, err
		}
		if child != nil && source.Content[i].Kind != yaml.AliasNode {
			child.line = key.Line
		}
		n.appendChild(key.Value, child)
	}
	if source.Anchor != "" {
		c.anchors[source] = anchor{n, c.nodeCount - startCount}
	}
	return n, nil
}
