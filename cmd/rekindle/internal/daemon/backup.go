package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rekindle-vm/rekindle/jobs"
)

const storesHelp = "\n\nGive it the stores' flags as your daemons have them. Without --nats-url and --redis-url, it uses the stores of `rekindle dev` in --dir."

func backupCommand() *cobra.Command {
	var s settings
	cmd := s.storeCommand(backup, &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the stores to an archive, while tasks run",
		Long: "Write an archive of all tasks, sandboxes, schedules, images, uploads and secrets, as they are at one moment. " +
			"It does not hold the key, so keep that too. FILE must be new, or - for standard output.",
		Example: "  rekindle backup monday.backup\n  rekindle backup --nats-url nats://queue:4222 --redis-url redis://ledger:6379 - | age -R recipients > monday.age",
	})
	for _, unused := range []string{"storage", "nats-replicas", "key-file", "old-key-file"} {
		cmd.Flag(unused).Hidden = true
	}
	return cmd
}

func restoreCommand() *cobra.Command {
	var s settings
	var checkOnly bool
	run := func(ctx context.Context, cmd *cobra.Command, cfg Config, path string) error {
		return withArchive(ctx, path, func(a *jobs.Archive) error {
			if checkOnly {
				cmd.PrintErrf("%s is whole, and shows %s\n", path, a.Time().Format(time.RFC3339))
				return nil
			}
			return restore(ctx, cmd, cfg, a)
		})
	}
	cmd := s.storeCommand(run, &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill empty stores from an archive",
		Long: "Check an archive of `rekindle backup`, and then fill empty stores from it. Start the daemons afterwards, with the key that they had. " +
			"A restore that was cut off can be run again.",
		Example: "  rekindle restore --dir new --key-file key monday.backup && rekindle dev --dir new\n  rekindle restore --check monday.backup",
	})
	cmd.Flags().BoolVar(&checkOnly, "check", false, "only check the archive")
	return cmd
}

// storeCommand makes a command that works on the stores, with a file.
func (s *settings) storeCommand(run func(ctx context.Context, cmd *cobra.Command, cfg Config, path string) error, cmd *cobra.Command) *cobra.Command {
	cmd.Long += storesHelp + envHelp
	cmd.Args, cmd.Flags().SortFlags = cobra.ExactArgs(1), false
	cmd.Flags().StringVar(&s.Dir, "dir", defaultDir(), "data `folder` of rekindle dev")
	s.storeFlags(cmd.Flags(), "", "")
	s.logging.flags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := s.load(cmd)
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return run(ctx, cmd, cfg, args[0])
	}
	return cmd
}

func backup(ctx context.Context, cmd *cobra.Command, cfg Config, path string) error {
	var moment time.Time
	copyTo := func(out io.Writer) error {
		d, err := assemble(ctx, cfg, (*Daemon).watchStoreTLS, (*Daemon).reachBuiltInStores)
		if err != nil {
			return err
		}
		moment, err = jobs.Backup(ctx, d.stores(), out)
		return errors.Join(err, d.Close())
	}
	var err error
	switch {
	case path != "-":
		err = createFile(path, copyTo)
	case term.IsTerminal(int(os.Stdout.Fd())):
		err = errors.New("an archive is no text: name a file, or redirect the output")
	default:
		signal.Ignore(syscall.SIGPIPE) // so that a reader which leaves does not kill it with deletions deferred
		err = copyTo(cmd.OutOrStdout())
	}
	if err != nil {
		return err
	}
	key := "the daemons' --key-file"
	if own := ownKeyFile(cfg.Dir); cfg.hasBuiltInStores() && cfg.KeyFile == "" && exists(own) {
		key = own
	}
	cmd.PrintErrf("Backed up the stores as of %s. The archive does not hold the key: keep %s too.\n", moment.Format(time.RFC3339), key)
	return nil
}

// createFile makes a private file, which has its name only once it is whole and on the disk.
func createFile(path string, write func(io.Writer) error) error {
	if exists(path) {
		return fmt.Errorf("%s exists: name a new file", path)
	}
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	if err = cmp.Or(write(draft), draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func withArchive(ctx context.Context, path string, use func(*jobs.Archive) error) error {
	if path == "-" || isPipe(path) {
		return fmt.Errorf("%s is not a regular file: an archive is read twice, to check it before anything is written", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // It was only read.
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	a, err := jobs.CheckArchive(ctx, io.NewSectionReader(file, 0, size))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return use(a)
}

func restore(ctx context.Context, cmd *cobra.Command, cfg Config, a *jobs.Archive) error {
	if own := ownKeyFile(cfg.Dir); cfg.hasBuiltInStores() && cfg.KeyFile == "" && exists(own) {
		cfg.KeyFile = own
	}
	d, err := assemble(ctx, cfg, (*Daemon).readKeyFiles, (*Daemon).watchStoreTLS, (*Daemon).startBuiltInStores)
	if err != nil {
		return err
	}
	restored, err := a.Restore(ctx, d.stores())
	// Otherwise `rekindle dev` would make a key of its own, and give up the snapshots that it cannot open.
	if err == nil && cfg.hasBuiltInStores() && cfg.KeyFile != "" {
		err = adoptKey(cfg.Dir, d.cfg.Runner.Key)
	}
	if err := errors.Join(err, d.Close()); err != nil {
		return err
	}
	cmd.PrintErrf("Restored the stores as of %s. Unfinished tasks: %d.\n", a.Time().Format(time.RFC3339), restored.Unfinished)
	if restored.Locked > 0 {
		cmd.PrintErrf("Stored secrets that no given key opens: %d.\n", restored.Locked)
	}
	if restored.Locked > 0 || d.cfg.Runner.Key == nil {
		cmd.PrintErrln("Start the daemons with the --key-file that they had, or they can open no snapshot and no stored secret.")
	}
	return nil
}
