# The generator's vocabulary. Names are built from syllables, so no entity is real.
#
# An attribute is [value, question, sentence, sentence]. {s} is the subject and {v} the value.
# A value holds placeholders: {person}, {town}, {word}, {year}, {date}, {40-900} for an integer,
# {1.5-9.5} for a decimal, or the name of a list under `choices`.

syllables:
  start: [Al, Bel, Bren, Cal, Cor, Dov, Dra, El, Fen, Gal, Hal, Hes, Il, Jor, Kel, Kor, Lun, Mar, Mol, Nar, Nev,
          Or, Os, Pel, Quen, Ras, Rov, Sel, Sor, Tal, Tev, Ul, Var, Vel, Wen, Yar, Zan]
  middle: [a, e, i, o, u, ar, en, is, ov, ul, ad, im]
  end: [beck, dal, dor, fen, gast, hart, kin, lin, mont, nov, quist, rick, sen, stad, ter, vane, wen, zel]
  town: [bury, by, dale, field, ford, haven, holm, mere, mouth, port, stead, wick]

first_names:
  female:
    young: [Addison, Chloe, Harper, Isla, Kayla, Maya, Paige, Zoe]
    middle: [Amanda, Erin, Heather, Kristin, Megan, Monica, Nicole, Tara]
    old: [Barbara, Carol, Doris, Gloria, Joyce, Judith, Marilyn, Shirley]
  male:
    young: [Aiden, Caleb, Ethan, Jayden, Liam, Logan, Mason, Wyatt]
    middle: [Brian, Chad, Derek, Eric, Jason, Kevin, Shawn, Travis]
    old: [Bernard, Dennis, Eugene, Gerald, Harold, Leonard, Ralph, Walter]

handles:
  adjectives: [Brisk, Cosy, Dusty, Fuzzy, Gentle, Hollow, Jolly, Lucky, Mellow, Nimble, Odd, Plain, Rusty, Sleepy]
  nouns: [Acorn, Badger, Candle, Drum, Fern, Goose, Kettle, Ladder, Mitten, Noodle, Otter, Pebble, Radish, Wagon]

mastheads: ["The {place} Courier", "The {place} Gazette", "{place} Daily News", "The {place} Herald",
            "The {place} Evening Post", "{place} Chronicle", "The {place} Tribune", "The {place} Observer"]

agencies: ["{place} Office of Public Records", "Government of {place}, Statistics Bureau"]

choices:
  profession: [surveyor, pharmacist, translator, geologist, architect, veterinarian, accountant, cartographer]
  colour: [amber, blue, brown, green, grey, hazel]
  instrument: [cello, clarinet, harp, oboe, piano, trumpet, viola, accordion]
  language: [Danish, Finnish, Greek, Hungarian, Polish, Portuguese, Swahili, Turkish]
  industry: [aerospace, brewing, insurance, logistics, mining, publishing, shipbuilding, textiles]
  crop: [barley, cotton, flax, hops, lentils, olives, rice, tobacco]
  climate: [alpine, arid, continental, oceanic, subarctic, tropical]
  material: [basalt, brick, concrete, granite, marble, sandstone, steel, timber]
  style: [Baroque, Brutalist, Gothic, Neoclassical, Romanesque, Tudor]
  theme: [astronomy, ceramics, chess, jazz, poetry, puppetry, robotics, sailing]
  casing: [aluminium, bamboo, brass, ceramic, nylon, titanium]
  medium: [acrylic, charcoal, gouache, pastel, tempera, watercolour]
  support: [canvas, copper, linen, oak, parchment, silk]

# Sentences that fit any attribute {a}.
sentences: ["The {a} of {s} is {v}.", "{s}'s {a} is {v}.", "For {s}, the recorded {a} is {v}.",
            "Records give the {a} of {s} as {v}."]
questions: ["What is the {a} of {s}?"]

domains:
  people:
    names: ["{person}"]
    agencies: ["{place} Civil Registry", "{place} Department of Vital Records"]
    attributes:
      date of birth: ["{date}", "When was {s} born?", "{s} was born on {v}.", "Born on {v}, {s} grew up in a large family."]
      birthplace: ["{town}", "Where was {s} born?", "{s} was born in {v}.", "The birthplace of {s} is the town of {v}."]
      profession: ["{profession}", "What does {s} do for a living?", "{s} works as a professional {v}.", "By profession, {s} is a trained {v}."]
      height: ["{155-195} cm", "How tall is {s}?", "{s} is {v} tall.", "{s} has a height of {v}."]
      weight: ["{52-98} kg", "How much does {s} weigh?", "{s} weighs {v}.", "At the last check-up, {s} weighed {v}."]
      eye colour: ["{colour}", "What colour are the eyes of {s}?", "{s} has {v} eyes.", "The eyes of {s} are {v}."]
      employer: ["{word} Group", "Who employs {s}?", "{s} is employed by {v}.", "{s} works for {v}."]
      university: ["{town} University", "Which university did {s} attend?", "{s} studied at {v}.", "{s} is a graduate of {v}."]
      spouse: ["{person}", "Who is {s} married to?", "{s} is married to {v}.", "The spouse of {s} is {v}."]
      residence: ["{town}", "Where does {s} live?", "{s} lives in {v}.", "{s} resides in {v} all year round."]
      main instrument: ["{instrument}", "Which is the main instrument of {s}?", "{s} mainly plays the {v}.", "The {v} is the main instrument of {s}."]
      native language: ["{language}", "Which language does {s} speak natively?", "{s} is a native speaker of {v}.", "{s} speaks {v} as a native language."]
  companies:
    names: ["{word} Holdings", "{word} Industries", "{word} Partners", "{word} Works"]
    agencies: ["{place} Companies Registry", "{place} Department of Commerce"]
    attributes:
      year founded: ["{year}", "When was {s} founded?", "{s} was founded in {v}.", "Established in {v}, {s} grew slowly at first."]
      founder: ["{person}", "Who founded {s}?", "{s} was founded by {v}.", "{v} founded {s}."]
      headquarters: ["{town}", "Where is {s} headquartered?", "{s} is headquartered in {v}.", "{s} has its headquarters in {v}."]
      industry: ["{industry}", "Which industry is {s} in?", "{s} operates in the {v} industry.", "The main business of {s} is {v}."]
      number of employees: ["{1200-48000}", "How many employees does {s} have?", "{s} has {v} employees.", "{s} employs {v} people."]
      annual revenue: ["${20-900} million", "How much revenue does {s} make a year?", "{s} reports annual revenue of {v}.", "Annual revenue at {s} stands at {v}."]
      chief executive: ["{person}", "Who is the chief executive of {s}?", "{s} is led by chief executive {v}.", "{v} is the chief executive of {s}."]
      parent company: ["{word} Group", "Which company owns {s}?", "{s} is owned by {v}.", "{s} is a subsidiary of {v}."]
      number of offices: ["{12-90}", "How many offices does {s} have?", "{s} has {v} offices.", "{s} operates from {v} offices."]
      auditor: ["{word} Associates", "Who audits {s}?", "{s} is audited by {v}.", "{v} acts as the auditor of {s}."]
      market share: ["{4.0-38.0}%", "How large is the market share of {s}?", "{s} holds a market share of {v}.", "{s} controls {v} of its market."]
      number of patents: ["{40-700}", "How many patents does {s} hold?", "{s} holds {v} patents.", "{v} patents belong to {s}."]
  places:
    names: ["{town}", "Upper {town}", "{word} Springs"]
    agencies: ["{place} Land Survey Office", "{place} Census Bureau"]
    attributes:
      population: ["{4000-380000}", "How many people live in {s}?", "{s} has a population of {v}.", "{s} is home to {v} people."]
      area: ["{20-640} square kilometres", "How large is the area of {s}?", "{s} covers an area of {v}.", "{s} extends over {v}."]
      elevation: ["{40-1900} metres", "At what elevation does {s} lie?", "{s} lies at an elevation of {v}.", "{s} sits {v} above sea level."]
      year founded: ["{year}", "In what year was {s} founded?", "{s} was founded in {v}.", "Settlers established {s} in {v}."]
      mayor: ["{person}", "Who is the mayor of {s}?", "{v} is the mayor of {s}.", "{s} is governed by its mayor, {v}."]
      climate: ["{climate}", "What kind of climate does {s} have?", "The climate in {s} is {v}.", "{s} is known for its {v} climate."]
      main crop: ["{crop}", "Which is the main crop of {s}?", "Farmers in {s} mainly grow {v}.", "{s} grows {v} as its main crop."]
      province: ["{word}", "Which province is {s} in?", "{s} is in the province of {v}.", "{s} belongs to {v} province."]
      annual rainfall: ["{300-990} mm", "How much rain falls on {s} in a year?", "{s} receives {v} of rainfall a year.", "Annual rainfall in {s} comes to {v}."]
      number of schools: ["{11-80}", "How many schools does {s} have?", "{s} has {v} schools.", "There are {v} schools in {s}."]
      oldest district: ["{town}", "Which district of {s} is the oldest?", "{v} is the oldest district of {s}.", "No district of {s} is older than {v}."]
      median age: ["{27.0-49.0} years", "What is the median age in {s}?", "Residents of {s} have a median age of {v}.", "The median age in {s} stands at {v}."]
  buildings:
    names: ["{word} Tower", "{word} Hall", "{word} House", "{word} Library"]
    agencies: ["{place} Buildings Department", "{place} Planning Authority"]
    attributes:
      height: ["{40-310} metres", "How tall is {s}?", "{s} is {v} tall.", "{s} rises to a height of {v}."]
      number of floors: ["{11-64}", "How many floors does {s} have?", "{s} has {v} floors.", "There are {v} floors in {s}."]
      architect: ["{person}", "Who designed {s}?", "{s} was designed by {v}.", "{v} was the architect of {s}."]
      year completed: ["{year}", "When was {s} completed?", "{s} was completed in {v}.", "Builders finished {s} in {v}."]
      city: ["{town}", "In which city is {s}?", "{s} is located in {v}.", "{s} stands in the city of {v}."]
      main material: ["{material}", "What is {s} mainly built of?", "{s} is built mainly of {v}.", "The main material used in {s} is {v}."]
      capacity: ["{1100-9000} people", "How many people can {s} hold?", "{s} has a capacity of {v}.", "{s} can hold {v}."]
      owner: ["{word} Estates", "Who owns {s}?", "{s} is owned by {v}.", "{v} owns {s}."]
      construction cost: ["${12-480} million", "How much did {s} cost to build?", "{s} cost {v} to build.", "Construction of {s} cost {v}."]
      style: ["{style}", "In what style is {s} built?", "{s} is built in the {v} style.", "In style, {s} is {v}."]
      number of rooms: ["{80-900}", "How many rooms does {s} have?", "{s} has {v} rooms.", "{s} contains {v} rooms."]
      contractor: ["{word} Construction", "Which contractor built {s}?", "{s} was built by the contractor {v}.", "{v} was the contractor for {s}."]
  events:
    names: ["{word} Festival", "{word} Summit", "{word} Fair", "{word} Congress"]
    agencies: ["{place} Ministry of Culture", "{place} Public Events Office"]
    attributes:
      opening date: ["{date}", "When did {s} open?", "{s} opened on {v}.", "The opening of {s} took place on {v}."]
      host city: ["{town}", "Which city hosted {s}?", "{s} was held in {v}.", "The city of {v} hosted {s}."]
      organizer: ["{word} Society", "Who organized {s}?", "{s} was organized by {v}.", "{v} organized {s}."]
      attendance: ["{2000-90000}", "How many people attended {s}?", "{s} had an attendance of {v}.", "{v} people attended {s}."]
      duration: ["{11-40} days", "How long did {s} last?", "{s} lasted {v}.", "{s} ran for {v}."]
      budget: ["${1.5-48.0} million", "How large was the budget of {s}?", "{s} had a budget of {v}.", "The budget for {s} came to {v}."]
      theme: ["{theme}", "What was the theme of {s}?", "{s} was devoted to {v}.", "{s} took {v} as its theme."]
      main sponsor: ["{word} Bank", "Who was the main sponsor of {s}?", "{s} was sponsored mainly by {v}.", "{v} was the main sponsor of {s}."]
      director: ["{person}", "Who directed {s}?", "{s} was directed by {v}.", "{v} served as the director of {s}."]
      ticket price: ["${15-140}", "How much did a ticket to {s} cost?", "A ticket to {s} cost {v}.", "Tickets for {s} were priced at {v}."]
      number of exhibitors: ["{60-800}", "How many exhibitors did {s} have?", "{s} had {v} exhibitors.", "{v} exhibitors took part in {s}."]
      venue: ["{word} Arena", "At which venue was {s} held?", "{s} took place at {v}.", "{v} was the venue of {s}."]
  products:
    names: ["{word} Scanner", "{word} Speaker", "{word} Drone", "{word} Projector"]
    agencies: ["{place} Consumer Protection Agency", "{place} Bureau of Standards"]
    attributes:
      manufacturer: ["{word} Electronics", "Who makes {s}?", "{s} is made by {v}.", "{v} manufactures {s}."]
      release date: ["{date}", "When was {s} released?", "{s} was released on {v}.", "{s} went on sale on {v}."]
      price: ["${60-980}", "How much does {s} cost?", "{s} costs {v}.", "{s} sells at a price of {v}."]
      weight: ["{180-950} grams", "How much does {s} weigh?", "{s} weighs {v}.", "{s} has a weight of {v}."]
      warranty: ["{13-47} months", "How long is the warranty of {s}?", "{s} comes with a warranty of {v}.", "The warranty on {s} runs for {v}."]
      battery life: ["{11-60} hours", "How long does the battery of {s} last?", "{s} has a battery life of {v}.", "The battery of {s} lasts {v}."]
      designer: ["{person}", "Who designed {s}?", "{s} was designed by {v}.", "{v} designed {s}."]
      casing: ["{casing}", "What is the casing of {s} made of?", "{s} has a casing made of {v}.", "The casing of {s} is made from {v}."]
      place of assembly: ["{town}", "Where is {s} assembled?", "{s} is assembled in {v}.", "Assembly of {s} takes place in {v}."]
      units sold: ["{12000-900000}", "How many units of {s} have been sold?", "{s} has sold {v} units.", "{v} units of {s} have been sold."]
      power draw: ["{12-95} watts", "How much power does {s} draw?", "{s} draws {v}.", "In use, {s} has a power draw of {v}."]
      width: ["{11.0-48.0} cm", "How wide is {s}?", "{s} is {v} wide.", "{s} measures {v} in width."]
  artworks:
    names: ["{word} Nocturne", "{word} Triptych", "{word} Panorama", "{word} Allegory"]
    agencies: ["{place} Heritage Commission", "{place} National Archives"]
    attributes:
      painter: ["{person}", "Who painted {s}?", "{s} was painted by {v}.", "{v} painted {s}."]
      year painted: ["{year}", "When was {s} painted?", "{s} was painted in {v}.", "{s} dates from {v}."]
      medium: ["{medium}", "In which medium is {s} done?", "{s} is done in {v}.", "The medium used for {s} is {v}."]
      support: ["{support}", "What support is {s} painted on?", "{s} is painted on {v}.", "{s} has a support of {v}."]
      museum: ["{word} Museum", "Which museum holds {s}?", "{s} hangs in the {v}.", "The {v} holds {s}."]
      width: ["{60-340} cm", "How wide is {s}?", "{s} is {v} wide.", "{s} measures {v} in width."]
      height: ["{50-280} cm", "How high is {s}?", "{s} is {v} high.", "{s} measures {v} in height."]
      insured value: ["${2.0-75.0} million", "How much is {s} insured for?", "{s} is insured for {v}.", "{s} has an insured value of {v}."]
      patron: ["{person}", "Who commissioned {s}?", "{s} was commissioned by {v}.", "{v} commissioned {s}."]
      restorer: ["{person}", "Who restored {s}?", "{s} was restored by {v}.", "{v} restored {s}."]
      number of figures: ["{11-70}", "How many figures does {s} show?", "{s} shows {v} figures.", "There are {v} figures in {s}."]
      place of origin: ["{town}", "Where does {s} come from?", "{s} comes from {v}.", "{s} originated in {v}."]
