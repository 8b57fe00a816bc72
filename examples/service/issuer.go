package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// issuer is the identity provider of the JWT example. It issues a token for any account, without authentication.
type issuer struct {
	public  ed25519.PublicKey
	private ed25519.PrivateKey
}

type claims struct {
	Issuer  string `json:"iss"`
	Account string `json:"account"`
	ID      string `json:"jti"`
	Expires int64  `json:"exp"`
}

var encodeBase64 = base64.RawURLEncoding.EncodeToString

func newIssuer() (*issuer, error) {
	public, private, err := ed25519.GenerateKey(nil)
	return &issuer{public, private}, err
}

func (i *issuer) register(mux *http.ServeMux) {
	mux.HandleFunc("GET /token/{account}", i.serveToken)
	mux.HandleFunc("GET /jwks.json", i.serveKeys)
}

// serveToken returns a new token for each request.
func (i *issuer) serveToken(w http.ResponseWriter, r *http.Request) {
	payload, err := json.Marshal(claims{"demo", r.PathValue("account"), rand.Text(), time.Now().Add(time.Hour).Unix()})
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	signed := encodeBase64([]byte(`{"alg":"EdDSA","typ":"JWT"}`)) + "." + encodeBase64(payload)
	w.Header().Set("Content-Type", "application/jwt")
	fmt.Fprint(w, signed, ".", encodeBase64(ed25519.Sign(i.private, []byte(signed))))
}

func (i *issuer) serveKeys(w http.ResponseWriter, _ *http.Request) {
	key := map[string]string{"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "x": encodeBase64(i.public)}
	writeJSON(w, http.StatusOK, map[string][]map[string]string{"keys": {key}})
}
