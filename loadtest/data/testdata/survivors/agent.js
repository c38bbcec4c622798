// The same loop for Node.js and for a page in Chromium.
async function work(api) {
  const me = Math.random().toString(16).slice(2);
  const sleep = () => new Promise((wake) => setTimeout(wake, 100));
  const ask = async (query) => {
    for (;;) {
      try {
        return await (await fetch(`${api}/${query}&me=${me}`)).text();
      } catch {
        await sleep();
      }
    }
  };
  const context = [];
  let n = 0;
  let sum = 0;
  for (let value; (value = await ask(`step?n=${n}`)) !== "done"; n++) {
    if (n < 4) context.push(new Uint32Array(5 << 20).fill(Number(value)));
    else sum += Number(value);
    await sleep();
  }
  for (const kept of context) sum += kept[kept.length - 1];
  await ask(`answer?n=${n}&sum=${sum}`);
  console.log("FINISHED");
}
work(globalThis.process ? process.env.API : location.origin);
