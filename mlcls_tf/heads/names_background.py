"""Everyday things that a photo may show when it shows none of the user's classes."""

# A general word, and the kinds of it. A class that means the general word has none of its kinds
# as a rival.
_KINDS = {
    "person": "man, woman, child, baby, crowd, face, hand, legs",
    "animal": "dog, cat, horse, cow, sheep, goat, pig, donkey, deer, bear, lion, tiger, elephant, "
    "giraffe, zebra, camel, monkey, rabbit, squirrel, mouse, fox, whale, seal, bird, chicken, "
    "duck, fish, snake, lizard, turtle, frog, insect, butterfly, spider",
    "vehicle": "car, truck, van, bus, tractor, train, tram, bicycle, motorcycle, boat, ship, "
    "airplane, helicopter, cart",
    "plant": "tree, bush, grass, flower, leaves, cactus",
    "landscape": "forest, field, garden, mountain, hill, desert, beach",
    "water": "sea, river, lake, waterfall",
    "sky": "clouds, sun, moon",
    "building": "house, tower, church, castle, ruins, barn, factory, shop, station, stadium, roof",
    "room": "kitchen, bathroom, office, restaurant",
    "furniture": "table, desk, chair, stool, bench, sofa, bed, shelf, cabinet, drawer, counter",
    "electronic device": "television, computer, laptop, keyboard, phone, camera, speaker, "
    "remote control, circuit board",
    "appliance": "refrigerator, oven, washing machine, fan",
    "tableware": "plate, bowl, cup, glass, cutlery",
    "food": "bread, cake, fruit, vegetables, meat, pizza, salad, candy",
    "clothing": "shirt, jacket, dress, trousers, shoes, hat",
    "musical instrument": "guitar, piano, drum",
    "sports equipment": "ball, skateboard, skis, surfboard",
    "artwork": "painting, drawing, cartoon, statue",
    "document": "book, paper, text, map, chart",
}
_OTHERS = (
    "shell, stroller, wheel, engine, crane, mushroom, hay, rock, sand, soil, snow, ice, fire, "
    "smoke, fog, airport, harbor, bridge, road, street, sidewalk, parking lot, railway track, "
    "fence, gate, pole, street light, traffic light, sign, fountain, tent, playground, "
    "swimming pool, city, wall, floor, ceiling, door, window, stairs, curtain, carpet, tiles, "
    "stage, fireplace, radiator, pillow, blanket, mirror, lamp, candle, clock, picture frame, "
    "vase, basket, box, bucket, trash can, cage, sink, toilet, bathtub, towel, cables, machine, "
    "tool, pipe, ladder, rope, weapon, bottle, can, jar, pot, drink, helmet, glasses, jewelry, "
    "watch, bag, suitcase, umbrella, flag, balloon, toy, doll, pen, money, logo, poster, "
    "screenshot, pattern, fabric, wood, metal, plastic, concrete, brick, fur, skin, shadow, light, "
    "darkness, blur, blank background, x-ray, microscope slide, aerial view"
)

# Each word, and the general word that it is a kind of, or else itself.
GENERAL = {
    **{
        word: general for general, kinds in _KINDS.items() for word in [general, *kinds.split(", ")]
    },
    **{word: word for word in _OTHERS.split(", ")},
}
