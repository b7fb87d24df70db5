// Photos, which are fetched before they are needed, and the maps that are drawn over them.

import { el } from "./dom.js";
import { call, shared } from "./server.js";

const MOST_KEPT = 40;
const images = new Map();
const maps = new Map();

function remembered(cache, name, make) {
  const value = cache.get(name) ?? make();
  cache.delete(name);
  cache.set(name, value);
  if (cache.size > MOST_KEPT) cache.delete(cache.keys().next().value);
  return value;
}

/** The photo's element. Its `loaded` resolves to whether it can be shown. */
export function imageOf(card, size) {
  const src = `/photos/${shared.status.run}/${size}/${card.row}`;
  return remembered(images, src, () => {
    const image = el("img", { src, alt: card.name, draggable: "false" });
    image.loaded = new Promise((resolve) => {
      image.onload = () => resolve(true);
      image.onerror = () => {
        images.delete(src);
        resolve(false);
      };
    });
    image.decode().catch(() => {});
    return image;
  });
}

/** Whether the person can see it. Nothing is confirmed for a photo that they cannot. */
export const isShown = (image) => image.complete && image.naturalWidth > 0;

/** Resolves to one map, or null, for each tag. `round` is that of the card's scores. */
export function mapsOf(card, tags, round) {
  if (!tags.length) return Promise.resolve([]);
  return remembered(maps, JSON.stringify([card.row, round, tags]), () =>
    call("maps", { row: card.row, tags }).then((result) => result.maps, () => []));
}

/** A canvas of the photo's shape that dims all but the places of the maps, and outlines those. */
export function veilOf(image, grids, side = 480) {
  const scale = side / Math.max(image.naturalWidth, image.naturalHeight);
  const [width, height] = [image.naturalWidth, image.naturalHeight].map((each) => Math.ceil(each * scale));
  const canvas = el("canvas.veil", { width, height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.filter = `blur(${side / 60}px)`;
  context.globalCompositeOperation = "lighten";
  for (const grid of grids) context.drawImage(greyOf(grid), 0, 0, width, height);
  const pixels = context.getImageData(0, 0, width, height);
  const { data } = pixels;
  for (let at = 0; at < data.length; at += 4) {
    const level = data[at] / 255;
    const dim = Math.min(Math.max((0.55 - level) / 0.25, 0), 1);
    const glow = Math.max(1 - Math.abs(level - 0.5) / 0.05, 0);
    data[at] = 10 + 245 * glow;
    data[at + 1] = 12 + 195 * glow;
    data[at + 2] = 28 + 50 * glow;
    data[at + 3] = Math.max(140 * dim, 220 * glow);
  }
  context.putImageData(pixels, 0, 0);
  return canvas;
}

/** A small copy of the photo, under one map. */
export function thumbnailOf(image, grid) {
  const veil = veilOf(image, [grid], 128);
  const canvas = el("canvas", { width: veil.width, height: veil.height });
  for (const layer of [image, veil]) canvas.getContext("2d").drawImage(layer, 0, 0, veil.width, veil.height);
  return canvas;
}

function greyOf(grid) {
  const values = grid.flat();
  const canvas = el("canvas", { width: grid[0].length, height: grid.length });
  const pixels = new ImageData(canvas.width, canvas.height);
  values.forEach((value, at) => pixels.data.set([2.55 * value, 0, 0, 255], 4 * at));
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

/** Draws the maps of `tags` over the image in `frame`. A later call for that frame wins. */
export async function showMaps(frame, image, card, tags, round) {
  const request = (frame.request = {});
  const [grids, isLoaded] = await Promise.all([mapsOf(card, tags, round), image.loaded]);
  if (frame.request !== request || !frame.contains(image)) return;
  frame.querySelector(".veil")?.remove();
  const found = grids.filter(Boolean);
  if (isLoaded && found.length) image.after(veilOf(image, found));
}
