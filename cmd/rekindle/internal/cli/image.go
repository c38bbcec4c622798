package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rekindle-vm/rekindle/jobs/client"
	"github.com/rekindle-vm/rekindle/schemas"
)

// ImageCommand returns `rekindle image`, with the commands below it.
func ImageCommand() *cobra.Command {
	return withCommands(&cobra.Command{
		Use:   "image",
		Short: "Name images, for use as named:NAME",
		Long: `A named image belongs to one owner, whose tasks and sandboxes use it as named:NAME.
It stands for a reference, or for the files of a sandbox: see rekindle sandbox commit.`,
		Example: `  rekindle image set python python:3.13-slim
  rekindle run named:python python -V`,
	}, imageSetCommand(), imageLsCommand(), imageRmCommand())
}

// printImage gives an image as others name it.
func (c *console) printImage(image schemas.Image, asJSON bool) error {
	if asJSON {
		return c.printJSON(image)
	}
	return c.printLine(schemas.NamedPrefix + image.Name)
}

func imageSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME IMAGE",
		Short: "Give an image a name, or move the name to it",
		Long: `Give an image a name, or move the name to it. A local image is uploaded. Tasks and
sandboxes that have begun with an earlier image of that name keep it.`,
		Example: `  rekindle image set agent ghcr.io/acme/agent:1.4
  rekindle image set agent docker-daemon:agent:latest`,
		Args: argCount(2, 2, "a name and an image"),
	}
	owner, asJSON := addOwnerFlag(cmd), false
	addJSONFlag(cmd, &asJSON, "the image")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		image, err := s.SetImage(ctx, *owner, args[0], args[1])
		if err != nil {
			return err
		}
		return s.printImage(image, asJSON)
	})
}

func sandboxCommitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "commit ID NAME",
		Short: "Make a named image of a sandbox's files",
		Long: `Make a named image of a sandbox's image and files, as they are now. Its processes,
variables and other settings are left out. The sandbox stays awake or asleep.`,
		Example: `  rekindle sandbox exec chat pip install pandas
  rekindle sandbox commit chat analyst
  rekindle run named:analyst python -c 'import pandas'`,
		Args: argCount(2, 2, "a sandbox's id and a name for the image"),
	}
	var asJSON bool
	addJSONFlag(cmd, &asJSON, "the image")
	return connected(cmd, func(ctx context.Context, s session, args []string) error {
		image, err := s.Sandbox(args[0]).Commit(ctx, args[1])
		if err != nil {
			return err
		}
		return s.printImage(image, asJSON)
	})
}

func imageLsCommand() *cobra.Command {
	return listing[schemas.Image]{
		plural: "images", header: []string{"NAME", "OWNER", "CREATED", "IMAGE", "SANDBOX", "FILES"},
		row: func(image schemas.Image) []string {
			files := "-"
			if image.Sandbox != "" {
				files = schemas.Size(image.Bytes).String()
			}
			return []string{image.Name, image.Owner, ago(image.CreatedAt), shortImage(image.Image), cmp.Or(image.Sandbox, "-"), files}
		},
		fetch: func(ctx context.Context, s session, filter client.Filter) ([]schemas.Image, string, error) {
			page, err := s.Images(ctx, filter)
			return page.Images, page.Next, err
		},
	}.command(&cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List named images, newest first", Args: argCount(0, 0, "no arguments"),
	})
}

func imageRmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rm NAME...", Short: "Remove names; what has begun with their images keeps those",
		Args: argCount(1, unlimited, "one or more names; `rekindle image ls` lists them"),
	}
	owner := addOwnerFlag(cmd)
	return connected(cmd, func(ctx context.Context, s session, names []string) error {
		return s.forEach(names, func(name string) error {
			if err := s.RemoveImage(ctx, *owner, strings.TrimPrefix(name, schemas.NamedPrefix)); err != nil {
				return err
			}
			return s.printLine(name)
		})
	})
}
