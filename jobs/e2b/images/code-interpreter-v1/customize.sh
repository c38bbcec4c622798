# shellcheck shell=sh
# build.sh runs this as root inside the image, in a copy of this folder.

packages=/usr/lib/python3/dist-packages

install -D -m 644 -t $packages/rekindle_interpreter rekindle_interpreter/*.py
# A hash, because mmdebstrap changes the times of new files.
python3 -m compileall -q --invalidation-mode checked-hash $packages/rekindle_interpreter

# Every kernel would spend seconds importing a debugger that no client can reach.
rm -r $packages/debugpy

# This builds the font cache, which the first plot would otherwise wait for.
runuser -u user -- python3 -c 'import matplotlib.font_manager'
