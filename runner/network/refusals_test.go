package network

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestRefusalsAreLimitedAndNeverBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reported log
		listening := make(chan struct{})
		r := newRefusals(func(sentence string) {
			<-listening
			reported.add(sentence)
		})
		sentence := func(i int) string { return fmt.Sprintf("Refused %d: %v.", i, errNoNetwork) }
		var want []string
		for i := range refusalBurst {
			want = append(want, sentence(i))
		}
		for i := range 1000 {
			r.report(fmt.Sprint(i/2), errNoNetwork)
		}
		time.Sleep(refusalInterval + time.Second)
		for _, i := range []int{0, 400, 401} {
			r.report(fmt.Sprint(i), errNoNetwork)
		}
		close(listening)
		r.wait()
		reported.want(t, append(want, floodNotice, sentence(400))...)
	})
}
