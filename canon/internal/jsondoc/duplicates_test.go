package jsondoc

import "testing"

// A scanner that has served two billion members starts its numbering again.
func TestDuplicateNamesAreFoundWhenTheFilterWraps(t *testing.T) {
	var s Scanner
	s.seen.base = 1<<31 - 20
	for range 20 {
		if err := s.Scan([]byte(`{"a":1,"b":2,"c":3,"and a last member":4}`)); err != nil {
			t.Fatal(err)
		}
		if s.Scan([]byte(`{"a":1,"b":2,"a":3,"and a last member":4}`)) == nil {
			t.Fatalf("missed a repeated name at %d", s.seen.base)
		}
	}
	if s.seen.base > 1000 {
		t.Errorf("the numbering is at %d", s.seen.base)
	}
}
