package policy

import (
	"github.com/idemgate/idemgate/internal/strict"
)

// Parse parses one or more YAML or JSON documents. name identifies data in errors.
func Parse(name string, data []byte) (*Set, error) {
	return ParseFiles([]File{{Name: name, Data: data}}, nil)
}

// File is the content of a policy file. Name identifies it in errors.
type File struct {
	Name string
	Data []byte
}

// ParseFiles reads the documents of all files into one set. If readFile is nil, descriptorSetFile is an error.
func ParseFiles(files []File, readFile FileReader) (*Set, error) {
	var report strict.Report
	var values []strict.Value
	for _, f := range files {
		before := report.Count()
		documents := report.Documents(f.Name, f.Data)
		// A writer truncates a file before it writes it, which must not remove the file's routes.
		if len(documents) == 0 && report.Count() == before {
			report.Add(strict.Position{File: f.Name}.Errorf("holds no policy"))
		}
		values = append(values, documents...)
	}
	set := decodeDocuments(values, &report, readFile)
	return set, report.Err()
}
