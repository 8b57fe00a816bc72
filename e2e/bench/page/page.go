// Package page writes measured figures as Markdown, and keeps them current in the manual.
package page

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Table returns rows as a table that also reads well as plain text. The first row is the heading.
func Table(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell), 3)
		}
	}
	var text strings.Builder
	for n, row := range rows {
		for i, cell := range row {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
		if n == 0 {
			for _, width := range widths {
				text.WriteString("|" + strings.Repeat("-", width+2))
			}
			text.WriteString("|\n")
		}
	}
	return text.String()
}

// Number writes n with thousands separators.
func Number(n int) string {
	return message.NewPrinter(language.English).Sprint(n)
}

// Refresh replaces the text between "<!-- name -->" and "<!-- /name -->" in the file at path.
func Refresh(path, name, text string) error {
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	start, end := "<!-- "+name+" -->", "<!-- /"+name+" -->"
	before, rest, _ := strings.Cut(string(old), start)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s has no section from %s to %s", path, start, end)
	}
	return os.WriteFile(path, []byte(before+start+"\n\n"+strings.TrimSpace(text)+"\n\n"+end+after), 0o644)
}

// Machine names the hardware, such as "2 cores of AMD EPYC".
func Machine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			model = strings.TrimSpace(value)
		}
	}
	return fmt.Sprintf("%d cores of %s", runtime.NumCPU(), model)
}
