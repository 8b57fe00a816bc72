package httpmsg

// Response is a whole HTTP response.
type Response struct {
	Status   int
	Headers  Headers
	Body     []byte
	Trailers Headers
}
