package e2b

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/rekindle-vm/rekindle/jobs"
	"github.com/rekindle-vm/rekindle/jobs/api"
	"github.com/rekindle-vm/rekindle/jobs/ledger"
	"github.com/rekindle-vm/rekindle/schemas"
)

// The SDKs reach into one sandbox with its own tokens, in the headers of these
// names. The first opens all of it, and the second only its ports.
const (
	accessToken  = "X-Access-Token"
	trafficToken = "E2b-Traffic-Access-Token"
)

// Where all sandboxes have one URL, these headers say which is meant.
const (
	sandboxHeader = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
)

// visit is an SDK's call into a sandbox.
type visit struct {
	// label is empty for a signed URL at the server's own address, which names no sandbox.
	label string
	port  int
	// atOwnHost says that it came to the host name of one of the guest's own ports.
	atOwnHost bool
}

func (h *Handler) visitOf(r *http.Request) (_ visit, isVisit bool) {
	if id := r.Header.Get(sandboxHeader); id != "" {
		port, _ := strconv.ParseUint(r.Header.Get(portHeader), 10, 16)
		return visit{label: "-" + id, port: cmp.Or(int(port), schemas.E2BPort)}, true
	}
	label, port, isPort := h.server.PortOf(r)
	if !isPort {
		return visit{port: schemas.E2BPort}, isSigned(r)
	}
	return visit{label, port, port != schemas.E2BPort}, port == schemas.E2BPort || r.Header.Get(accessToken)+r.Header.Get(trafficToken) != ""
}

// serveVisit reports false if it leaves the request to the server.
func (h *Handler) serveVisit(w http.ResponseWriter, r *http.Request) bool {
	v, isVisit := h.visitOf(r)
	if !isVisit {
		return false
	}
	box, err := h.find(r, v.label)
	var issuer api.Issuer
	if err == nil {
		issuer, err = h.admit(r, v, box)
	}
	switch {
	case v.atOwnHost && err != nil:
		return false // the header may be meant for the guest, and the server has other ways in
	case v.atOwnHost:
		w.Header().Set("Cache-Control", "private, no-cache")
	default:
		api.MakeInert(w.Header())
	}
	if isSigned(r) && v.port == schemas.E2BPort { // any page may use a signed URL that it has been given
		w.Header().Set("Access-Control-Allow-Origin", "*")
		w.Header().Set("Cross-Origin-Resource-Policy", "cross-origin")
	}
	refuse := func(err error) { h.refuseVisit(w, r, err) }
	if err != nil {
		refuse(err)
		return true
	}
	r, end := issuer.CutIfRevoked(w, r.Clone(r.Context()))
	defer end()
	r.Header.Del(accessToken)
	r.Header.Del(trafficToken)
	h.server.Forward(w, r, box, v.port, refuse)
	return true
}

func (h *Handler) find(r *http.Request, label string) (*ledger.Entry, error) {
	if label != "" {
		return h.everyone.FindByLabel(r.Context(), label)
	}
	signed := signatureOf(r)
	box, err := h.everyone.FindByKey(r.Context(), func(owner string, key ledger.Key) bool {
		_, found := h.server.FindIssuer(owner, key, signed)
		return found
	})
	if errors.Is(err, jobs.ErrNotFound) {
		return nil, errBadSignature
	}
	return box, err
}

var errBadSignature = api.Problemf(http.StatusUnauthorized, "the signature is not that of any sandbox")

// runsCode leaves out the interpreter's calls about contexts, with which the SDKs send only the traffic token.
func (v visit) runsCode(r *http.Request) bool {
	return v.port == schemas.E2BPort || v.port == ledger.InterpreterPort && !strings.HasPrefix(path.Clean(r.URL.Path)+"/", "/contexts/")
}

func (h *Handler) admit(r *http.Request, v visit, box *ledger.Entry) (api.Issuer, error) {
	issuer, found := h.server.FindIssuer(box.Owner, box.Sandbox.Key, func(key ledger.Key) bool {
		return key.Signed(r.Header.Get(accessToken), accessToken) || key.Signed(r.Header.Get(trafficToken), trafficToken) && !v.runsCode(r)
	})
	switch {
	case found, box.Sandbox.Public(v.port) && !v.atOwnHost:
		return issuer, nil
	case v.port != schemas.E2BPort || !isSigned(r):
		return issuer, api.Problemf(http.StatusUnauthorized, "the call needs the sandbox's access token, which create and connect return")
	}
	if issuer, found = h.server.FindIssuer(box.Owner, box.Sandbox.Key, signatureOf(r)); !found {
		return issuer, errBadSignature
	}
	if expiry := r.URL.Query().Get("signature_expiration"); expiry != "" {
		if seconds, _ := strconv.ParseInt(expiry, 10, 64); seconds < time.Now().Unix() {
			return issuer, api.Problemf(http.StatusUnauthorized, "signature is already expired") // in E2B's words, which programs compare
		}
	}
	return issuer, nil
}

var operations = map[string]string{http.MethodGet: "read", http.MethodHead: "read", http.MethodPost: "write"}

func isSigned(r *http.Request) bool {
	return r.URL.Path == "/files" && operations[r.Method] != "" && r.URL.Query().Has("signature")
}

// signatureOf returns a test of whether a request's URL was signed with the access token of a key.
func signatureOf(r *http.Request) func(ledger.Key) bool {
	query := r.URL.Query()
	file, user, expiry := query.Get("path"), query.Get("username"), query.Get("signature_expiration")
	// A colon in the user's name would make one signature fit another path, and a long path would slow the search.
	if strings.Contains(user, ":") || len(file)+len(user)+len(expiry) > 4096 {
		return func(ledger.Key) bool { return false }
	}
	if expiry != "" {
		expiry = ":" + expiry
	}
	return func(key ledger.Key) bool {
		sum := sha256.Sum256([]byte(file + ":" + operations[r.Method] + ":" + user + ":" + key.Sign(accessToken) + expiry))
		want := "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
		return key != "" && subtle.ConstantTimeCompare([]byte(want), []byte(query.Get("signature"))) == 1
	}
}

var rpcErrors = connect.NewErrorWriter()

// refuseVisit says "was not found" of a sandbox that is not running, since the SDKs look for those words.
func (h *Handler) refuseVisit(w http.ResponseWriter, r *http.Request, err error) {
	f, code := h.failureOf(r.Context(), err), connect.CodeUnavailable
	switch {
	case errors.Is(err, jobs.ErrNotFound):
		f.Code = http.StatusBadGateway
	case errors.Is(err, jobs.ErrPaused), errors.Is(err, jobs.ErrLost):
		f.Code, f.Message = http.StatusBadGateway, "the sandbox was not found running: "+f.Message
	case f.Code == http.StatusUnauthorized:
		code = connect.CodeUnauthenticated
	}
	if strings.HasPrefix(r.URL.Path, "/process.Process/") || strings.HasPrefix(r.URL.Path, "/filesystem.Filesystem/") {
		_ = rpcErrors.Write(w, r, connect.NewError(code, errors.New(f.Message))) // fails only if the caller has gone
	} else {
		writeJSON(w, f.Code, f)
	}
}
