package settings

import (
	"os"
	"regexp"
	"testing"

	"github.com/idemgate/idemgate/policy"
)

func TestExamplesInTheManualLoad(t *testing.T) {
	for page, load := range map[string]func([]byte) error{
		"settings.md": func(data []byte) error { _, err := Parse(data); return err },
		"policy.md":   func(data []byte) error { _, err := policy.Parse("example", data); return err },
	} {
		text, err := os.ReadFile("../../docs/" + page)
		examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(text, -1)
		if len(examples) == 0 {
			t.Fatalf("%s has no example: %v", page, err)
		}
		for _, example := range examples {
			if err := load(example[1]); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
