// Package s3store keeps checkpoint objects in an S3-compatible bucket.
package s3store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/rekindle-vm/rekindle/checkpoint/object"
)

// requestTimeout bounds a call for one object, in case its connection stalls.
const requestTimeout = time.Minute

// Store is an object.Store.
type Store struct {
	client *minio.Client
	bucket string
	prefix string
	size   int64
}

// Open connects to an existing bucket, given as
//
//	s3://BUCKET[/PREFIX]?endpoint=https://HOST[:PORT][&region=REGION][&size=SIZE]
//
// The endpoint and the region default to AWS_ENDPOINT_URL and AWS_REGION.
// Credentials come from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and
// AWS_SESSION_TOKEN, or else from the shared credentials file.
func Open(ctx context.Context, url string) (*Store, error) {
	at, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("open S3 store: %w", err)
	}
	s, err := connect(ctx, at)
	if err != nil {
		return nil, fmt.Errorf("open bucket %s at %s: %w", at.bucket, at.endpoint.Host, err)
	}
	return s, nil
}

func connect(ctx context.Context, at address) (*Store, error) {
	client, err := minio.New(at.endpoint.Host, &minio.Options{
		Creds:      credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}),
		Secure:     at.endpoint.Scheme == "https",
		Region:     at.region,
		MaxRetries: 3,
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	switch exists, err := client.BucketExists(ctx, at.bucket); {
	case minio.ToErrorResponse(err).StatusCode == http.StatusForbidden:
		return nil, fmt.Errorf("check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY: %w", err)
	case err != nil:
		return nil, err
	case !exists:
		return nil, errors.New("it does not exist: create it first")
	}
	return &Store{client: client, bucket: at.bucket, prefix: at.prefix, size: int64(at.size)}, nil
}

// String names the bucket and the prefix. It leaves out the endpoint, which hosts may reach by different names.
func (s *Store) String() string { return "s3://" + s.bucket + "/" + s.prefix }

// Size is how much the URL says that the bucket can hold, or zero. S3 has no way to ask.
func (s *Store) Size() int64 { return s.size }

// Put implements object.Store.
func (s *Store) Put(ctx context.Context, name string, data []byte) error {
	return s.request(ctx, "put", name, func(ctx context.Context, key string) error {
		_, err := s.client.PutObject(ctx, s.bucket, key, bytes.NewReader(data), int64(len(data)),
			// Content-MD5 is the one check of the body that all S3 servers know.
			minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true})
		return err
	})
}

// Get implements object.Store.
func (s *Store) Get(ctx context.Context, name string) (data []byte, err error) {
	err = s.request(ctx, "get", name, func(ctx context.Context, key string) error {
		body, info, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.bucket, key, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		if info.Size < 0 || info.Size > object.MaxSize {
			return errors.Join(fmt.Errorf("its size of %d bytes is not that of a stored object", info.Size), body.Close())
		}
		data = make([]byte, info.Size)
		_, err = io.ReadFull(body, data)
		return errors.Join(err, body.Close())
	})
	return data, err
}

// Delete implements object.Store.
func (s *Store) Delete(ctx context.Context, name string) error {
	err := s.request(ctx, "delete", name, func(ctx context.Context, key string) error {
		return s.client.RemoveObject(ctx, s.bucket, key, minio.RemoveObjectOptions{})
	})
	if errors.Is(err, object.ErrNotFound) {
		return nil
	}
	return err
}

// List implements object.Store. It passes over keys that are not objects' names.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		err := object.CheckPrefix(prefix)
		if err == nil {
			err = s.list(ctx, prefix, func(name string) bool { return yield(name, nil) })
		}
		if err != nil {
			yield("", fmt.Errorf("list objects: %w", err))
		}
	}
}

func (s *Store) list(ctx context.Context, prefix string, yield func(string) bool) error {
	for obj := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.prefix + prefix}) {
		if obj.Err != nil {
			return obj.Err
		}
		if name := strings.TrimPrefix(obj.Key, s.prefix); object.CheckName(name) == nil && !yield(name) {
			return nil
		}
	}
	return ctx.Err() // the client may end a cancelled listing as if it were whole
}

func (s *Store) request(ctx context.Context, op, name string, call func(ctx context.Context, key string) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := cmp.Or(object.CheckName(name), ctx.Err())
	if err == nil {
		err = call(ctx, s.prefix+name)
	}
	if err != nil {
		return fmt.Errorf("%s object %s: %w", op, name, classify(err))
	}
	return nil
}

func classify(err error) error {
	switch response := minio.ToErrorResponse(err); {
	case response.Code == minio.NoSuchKey:
		return object.ErrNotFound
	case response.StatusCode == http.StatusInsufficientStorage, strings.HasSuffix(response.Code, "QuotaExceeded"):
		return fmt.Errorf("%w: %w", object.ErrFull, err)
	}
	return err
}
